// C++11 bindings for OpenCL 1.0 to 1.2, with the interface of cl.hpp 1.2.9, in `subtile::cl`.
// docs/opencl-bindings.md lists the configuration macros and what is new.
#pragma once

#include "subtile/cl/buffer.hpp"
#include "subtile/cl/command_queue.hpp"
#include "subtile/cl/context.hpp"
#include "subtile/cl/copy.hpp"
#include "subtile/cl/d3d10.hpp"
#include "subtile/cl/default_queue.hpp"
#include "subtile/cl/device.hpp"
#include "subtile/cl/error.hpp"
#include "subtile/cl/event.hpp"
#include "subtile/cl/gl.hpp"
#include "subtile/cl/image.hpp"
#include "subtile/cl/kernel.hpp"
#include "subtile/cl/kernel_functor.hpp"
#include "subtile/cl/make_kernel.hpp"
#include "subtile/cl/platform.hpp"
#include "subtile/cl/program.hpp"
#include "subtile/cl/shape.hpp"

// Every header that needs these has now been read.
#undef SUBTILE_CL_BEGIN_NAMESPACE
#undef SUBTILE_CL_CALL
#undef SUBTILE_CL_CONSTRUCTORS
#undef SUBTILE_CL_END_NAMESPACE
#undef SUBTILE_CL_ERRORS
#undef SUBTILE_CL_EXPLICIT
#undef SUBTILE_CL_INFO
#undef SUBTILE_CL_JOIN
#undef SUBTILE_CL_LEGACY
#undef SUBTILE_CL_MODE
#undef SUBTILE_CL_POP_WARNINGS
#undef SUBTILE_CL_PUSH_WARNINGS
#undef SUBTILE_CL_QUOTE
#undef SUBTILE_CL_STRINGS
#undef SUBTILE_CL_TAG
#undef SUBTILE_CL_TAG_OF
#undef SUBTILE_CL_VECTORS
#undef SUBTILE_CL_VERSION
