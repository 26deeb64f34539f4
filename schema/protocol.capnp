# The first frame of every message. Keys (uint64) and values (float32), little-endian, follow as raw frames.
# On one host, a list of the frames in shared memory comes last; see common/net/loans.h.
# Only append fields: never change a number, a type or a default.
@0xe93b5a7f10c6d403;

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("cistern::wire");

using Control = import "control.capnp";
using State = import "state.capnp";

const protocolVersion :UInt16 = 1;

struct Envelope {
  version @0 :UInt16;
  request @1 :UInt64;  # Chosen by the caller, the same in every repeat, and echoed in the reply.

  union {
    reply @2 :Reply;
    pull @3 :Pull;
    push @4 :Push;
    commit @5 :Commit;
    heartbeat @6 :Control.Heartbeat;
    directive @7 :Control.Directive;
    status @8 :Void;   # The reply's text is JSON.
    exited @9 :Exited;
    announce @10 :Pull;  # These keys will be pulled soon. It gets no reply.
    forward @11 :Forward;
    scale @12 :Scale;
    job @13 :Control.Applicant;  # The reply's text is the job file.
    hail @14 :Hail;
    survey @15 :UInt64;  # 0 starts one; its number asks how far it has come. The reply has `survey`.
  }
}

struct Stamp {
  # The view under which a request was made.
  incarnation @0 :UInt64;
  epoch @1 :UInt64;
  viewVersion @2 :UInt64;
}

struct Segment {
  table @0 :UInt32;
  count @1 :UInt32;
}

struct Tuning {
  # Replaces the push's rate for one table. Listed by ascending table.
  table @0 :UInt32;
  rate @1 :Float64;
  momentum @2 :Float64 = -1;  # Negative: as declared.
}

struct Pull {
  # Frames: keys. The reply's frames: values.
  stamp @0 :Stamp;
  segments @1 :List(Segment);
  union {
    latest @2 :Void;
    snapshot @3 :UInt64;
    round @4 :UInt64;  # The weights after exactly so many rounds; held until then.
  }
  narrow @5 :Bool;  # The values are bf16.
  survey @6 :Bool;  # The reply is to give `rows`, and the `position` of `split`.
  split @7 :UInt64;
}

struct Push {
  # Frames: keys and gradients for each part. The reply's frames: values for each part that is read back.
  stamp @0 :Stamp;
  split @1 :UInt64;
  first @2 :UInt64;
  last @3 :UInt64;
  lease @4 :UInt64;
  samples @5 :UInt64;
  skip @6 :Bool;        # The gradient was not finite: count the batches and change no row.
  endsLease @7 :Bool;   # The coordinator should hear of this one at once.
  rate @8 :Float64 = -1;  # Negative: follow the schedule.
  basis @9 :Int64 = -1;   # The server's clock when the dense weights were read. Negative: not stale.
  parts @10 :List(Part);
  round @11 :Round;     # Only in `sync`. Acknowledged once the server holds the whole round.
  narrow @12 :Bool;     # The gradients, and the values that are read back, are bf16.
  tunings @13 :List(Tuning);
  turn @14 :UInt64;
  # Unless 0, the values are start values, for tensors that have had no update. It is no step and has no name. One of
  # an earlier turn expires.

  struct Part {
    segments @0 :List(Segment);
    readBack @1 :Bool;
    readOnly @2 :Bool;  # Its frame of gradients is empty, and its tables count no step.
  }

  struct Round {
    number @0 :UInt64;
    lane @1 :UInt32;
    lanes @2 :UInt32;
  }
}

struct Commit {
  # Every server holds all rounds below this number, so they may be applied.
  stamp @0 :Stamp;
  rounds @1 :UInt64;
}

struct Forward {
  # An entry of the numbered log that a shard's leader sends to a backup. ps/server/change.h explains the fields.
  # Frames: keys and gradients for each part, or a piece of a shard.
  stamp @0 :Stamp;
  dutiesVersion @1 :UInt64;
  feed @2 :UInt64;
  sequence @3 :UInt64;
  kind @4 :UInt8;
  replicas @5 :List(Control.Duties.Replica);
  batches @6 :List(State.Ledger.Split);
  parts @7 :List(Push.Part);
  staleness @8 :UInt64;
  rate @9 :Float64 = -1;
  round @10 :UInt64;
  tunings @11 :List(Tuning);
  rateScale @12 :Float64 = 1;
}

struct Scale {
  # The members that the job should have. Negative: as many as now.
  trainers @0 :Int32 = -1;
  servers @1 :Int32 = -1;
  evaluators @2 :Int32 = -1;
}

struct Hail {
  # Refused unless it has reached the server with this token, and that sees these paths.
  token @0 :UInt64;
  mark @1 :Text;        # Unless "", a file in a folder that the server must be able to write to.
  checkpoint @2 :Text;  # Unless "", a folder that it must be able to read.
}

struct Exited {
  # From whoever started a member: its process has ended.
  host @0 :Text;
  pid @1 :UInt32;
  cause @2 :Text;
  fatal @3 :Bool;  # It will not be started again, and the job must fail.
}

struct Reply {
  status @0 :Status;
  text @1 :Text;
  clock @2 :UInt64;      # The batches that every shard of this server has applied.
  staleness @3 :UInt64;
  unseenKeys @4 :UInt64;
  repeat @5 :Bool;       # No shard applied the push, because all had it already.
  usesDisk @6 :Bool;     # The server has rows on disk, so it pays to announce keys.
  rows @7 :List(UInt64); # For each segment, how many of its table's rows this server leads.
  position @8 :UInt64;   # The split's batches that every shard of this server has applied.
  survey @9 :Control.Survey;

  enum Status {
    ok @0;
    again @1;    # Not yet: send it again shortly.
    held @2;     # The answer follows when its round is reached.
    expired @3;  # Its lease, round, snapshot, map or incarnation is over. Nothing changed.
    refused @4;  # It is wrong in itself. Nothing changed.
  }
}
