#pragma once

#include <vector>

namespace cistern::data {

/// Replaces each finite x by sign(x) log1p(|x|). A value's result does not depend on its place.
void signed_log(std::vector<float>& values);

}  // namespace cistern::data
