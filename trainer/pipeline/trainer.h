#pragma once

#include "common/nn/model.h"
#include "trainer/client/session.h"

namespace cistern::trainer {

/// Trains the job's own model on `device` until the session ends, and then leaves. Throws as Session::attend does.
void run_trainer(Session& session, const nn::Device& device);

}  // namespace cistern::trainer
