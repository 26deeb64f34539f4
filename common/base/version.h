#pragma once

namespace cistern {

/// This build's version, such as "0.1.0".
const char* version();

}  // namespace cistern
