#pragma once

// The compiled library, in C++20. docs/compatibility.md says what later versions keep.

#include <subtile/benchmark.hpp>
#include <subtile/check.hpp>
#include <subtile/convert.hpp>
#include <subtile/copy.hpp>
#include <subtile/device.hpp>
#include <subtile/dlpack.hpp>
#include <subtile/error.hpp>
#include <subtile/format.hpp>
#include <subtile/matmul.hpp>
#include <subtile/model.hpp>
#include <subtile/moe.hpp>
#include <subtile/opencl.hpp>
#include <subtile/print.hpp>
#include <subtile/quantize.hpp>
#include <subtile/tensor.hpp>
#include <subtile/threads.hpp>
#include <subtile/version.hpp>
#include <subtile/weights.hpp>
