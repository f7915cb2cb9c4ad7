#pragma once

// The parts that CUDA kernels are made of, for sm_80 and later. See docs/kernels.md.

#include "subtile/core.hpp"
#include "subtile/ptx.hpp"
#include "subtile/ptx/bar.cuh"
#include "subtile/ptx/cluster.cuh"
#include "subtile/ptx/elect.cuh"
#include "subtile/ptx/fence.cuh"
#include "subtile/ptx/griddepcontrol.cuh"
#include "subtile/ptx/ldmatrix.cuh"
#include "subtile/ptx/setmaxnreg.cuh"
#include "subtile/ptx/target.cuh"
#include "subtile/tile/barrier.cuh"
#include "subtile/tile/fragment.hpp"
#include "subtile/tile/group.cuh"
#include "subtile/tile/memcpy_async.cuh"
#include "subtile/tile/mma.cuh"
#include "subtile/tile/pipeline.cuh"
#include "subtile/tile/ring.cuh"
#include "subtile/tile/tensor_map.cuh"
#include "subtile/tile/wgmma.cuh"
