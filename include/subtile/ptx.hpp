#pragma once

// Scalar PTX instructions. Each gives the same bits on the host, in a constant expression and on
// the device.

#include "subtile/ptx/bfe.hpp"
#include "subtile/ptx/bfi.hpp"
#include "subtile/ptx/bmsk.hpp"
#include "subtile/ptx/dp4a.hpp"
#include "subtile/ptx/lop3.hpp"
#include "subtile/ptx/prmt.hpp"
#include "subtile/ptx/shf.hpp"
#include "subtile/ptx/shl.hpp"
#include "subtile/ptx/shr.hpp"
