#pragma once

#include "tests/simulation/stage.h"

namespace cistern::sim {

/// The network's part in the stage's bug; null if it has none.
Network::Tap tap_for_bug(Stage& stage);

}  // namespace cistern::sim
