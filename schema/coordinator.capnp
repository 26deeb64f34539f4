# What a coordinator keeps on disk so that the next one can take over. ps/coordinator/layout.h explains the fields.
# Only append fields: never change a number, a type or a default.
@0xf3a86c2d917be406;

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("cistern::wire");

using Control = import "control.capnp";

struct CoordinatorState {
  format @0 :UInt32;
  generation @1 :UInt64;
  view @2 :Control.View;
  sites @3 :List(Site);
  shards @4 :List(Shard);
  feeds @5 :List(Feed);
  dataFingerprint @6 :UInt64;
  trend @7 :Text;  # As in a manifest.
  failovers @8 :UInt64;
  rollbacks @9 :UInt64;
  stepsRepeated @10 :UInt64;

  struct Site {
    token @0 :UInt64;
    address @1 :Text;
    host @2 :Text;
    pid @3 :UInt32;
    retiring @4 :Bool;
  }

  struct Shard {
    leader @0 :UInt64;
    backups @1 :List(Backup);
  }

  struct Backup {
    server @0 :UInt64;
    copy @1 :UInt64;
    inherited @2 :Bool;
    synced @3 :Bool;
  }

  struct Feed {
    source @0 :UInt64;
    target @1 :UInt64;
    id @2 :UInt64;
  }
}
