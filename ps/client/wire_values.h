#pragma once

#include "common/base/buffer.h"

/// Values as bf16, which halves them on the wire: the upper half of a float, rounded to nearest even.
namespace cistern::ps {

/// What is not finite stays so.
Buffer narrow(const Buffer& floats, BufferPool& pool);
Buffer widen(const Buffer& halves, BufferPool& pool);

}  // namespace cistern::ps
