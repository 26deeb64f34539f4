#!/usr/bin/env bash
# Builds the CUDA back end with CUDA 12 for compute capability 6.1, which CUDA 13 has dropped, in build/cuda12.
# The toolkit is the one in CISTERN_CUDA12, or else conda-forge's, which micromamba installs (about 2 GB).
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
source scripts/setup.sh

toolkit=${CISTERN_CUDA12:-$PWD/build/cuda12-toolkit}
if [[ ! -x $toolkit/bin/nvcc ]]; then
  has micromamba || fail "install micromamba, or set CISTERN_CUDA12 to the folder of a CUDA 12 toolkit"
  micromamba create --yes --quiet --prefix "$toolkit" --override-channels --channel conda-forge \
    'cuda-version=12.*' cuda-nvcc-impl cuda-cudart-static libcublas-dev >&2
fi
"$toolkit/bin/nvcc" --version | grep 'release 12\.' >&2 || fail "$toolkit is not CUDA 12"

configure build/cuda12 -DCISTERN_CUDA=ON -DCISTERN_CUDA_ARCHITECTURES=61 "-DCUDAToolkit_ROOT=$toolkit"
compile build/cuda12 cuda_native_test
run_ctest build/cuda12 --tests-regex '^cuda_native$'
