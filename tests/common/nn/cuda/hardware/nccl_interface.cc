// Holds the back end's own declarations of NCCL to NCCL's header, where that is installed.
#if __has_include(<nccl.h>)
#include <nccl.h>

#include <cstddef>

#include "common/nn/cuda/runtime/nccl.h"

namespace cistern::nn::cuda::nccl {

constexpr ncclConfig_t kTheirs = NCCL_CONFIG_INITIALIZER;

static_assert(kSuccess == ncclSuccess && kInProgress == ncclInProgress && sizeof(Result) == sizeof(ncclResult_t));
static_assert(kFloat32 == ncclFloat32 && kSum == ncclSum);
static_assert(sizeof(UniqueId) == sizeof(ncclUniqueId));
static_assert(kOldestVersion == NCCL_VERSION(2, 14, 0));
static_assert(Config().magic == kTheirs.magic && Config().unset == NCCL_CONFIG_UNDEF_INT);
static_assert(offsetof(Config, magic) == offsetof(ncclConfig_t, magic));
static_assert(offsetof(Config, version) == offsetof(ncclConfig_t, version));
static_assert(offsetof(Config, blocking) == offsetof(ncclConfig_t, blocking));

}  // namespace cistern::nn::cuda::nccl
#endif
