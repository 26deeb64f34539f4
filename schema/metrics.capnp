# Partial results of an evaluation. Only append fields: never change a number, a type or a default.
@0xd94b6f1e83a7c250;

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("cistern::wire");

# Positives and negatives for each distinct score. The three lists have one length.
struct ScoreCounts {
  droppedBits @0 :UInt8;
  # Ascending: a logit's bits in an order-preserving form, shifted right by droppedBits.
  scores @1 :List(UInt32);
  positives @2 :List(UInt64);
  negatives @3 :List(UInt64);
}

# An unsigned integer of 128 bits that counts units of 2^-56.
struct FixedPointSum {
  high @0 :UInt64;
  low @1 :UInt64;
}

struct MetricState {
  name @0 :Text;
  union {
    sum @1 :FixedPointSum;
    counts @2 :ScoreCounts;
  }
}

# Travels in the packed encoding.
struct MetricStates {
  samples @0 :UInt64;
  states @1 :List(MetricState);
}
