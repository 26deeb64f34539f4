#include "common/base/version.h"

namespace cistern {

const char* version() { return CISTERN_VERSION; }

}  // namespace cistern
