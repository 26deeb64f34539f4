#pragma once

#include "trainer/pipeline/learner.h"

/// Each trains on the session's leases until the session ends.
namespace cistern::trainer {

/// Read, pull, compute and push overlap, each on a thread of its own.
void train_async(Learner& learner);

/// Each lease is a lane of the rounds, and waits for the weights of each round.
void train_sync(Learner& learner);

}  // namespace cistern::trainer
