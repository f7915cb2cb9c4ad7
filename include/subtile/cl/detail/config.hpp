// Includes the C headers and turns the configuration macros into the name of a namespace.
#pragma once

// The C headers pick this version too, but announce it, and then warn about every 1.2 call.
#ifndef CL_TARGET_OPENCL_VERSION
#define CL_TARGET_OPENCL_VERSION 300
#ifndef CL_USE_DEPRECATED_OPENCL_1_2_APIS
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#endif
#endif

#ifdef __APPLE__
#include <OpenCL/opencl.h>
#else
#include <CL/opencl.h>
#endif
#ifdef USE_DX_INTEROP
#include <CL/cl_d3d10.h>
#endif

// SUBTILE_CL_LEGACY: offer what OpenCL 1.2 withdrew.
#if defined(CL_USE_DEPRECATED_OPENCL_1_1_APIS) || !defined(CL_VERSION_1_2)
#define SUBTILE_CL_LEGACY 1
#define SUBTILE_CL_EXPLICIT
#else
#define SUBTILE_CL_LEGACY 0
#define SUBTILE_CL_EXPLICIT explicit
#endif

// A linker keeps one copy of each inline function, so files that differ in a macro must not share
// a symbol that depends on it. Macros that only add members need no mention.
//
// Those that change a class's layout are spelt into an inline namespace around everything, such as
// `v12_stdvector_stdstring`. The way of reporting errors changes no type, and programs pass objects
// between files that differ in it. So it marks only the functions that can fail: free ones stand in
// `inline namespace SUBTILE_CL_ERRORS`, and members carry `SUBTILE_CL_TAG`. (GCC before 14 drops
// the tag of a free template.)
#if !defined(__CL_ENABLE_EXCEPTIONS)
#define SUBTILE_CL_ERRORS returning
#elif defined(__CL_USER_OVERRIDE_ERROR_STRINGS)
#define SUBTILE_CL_ERRORS throwing_usertexts
#else
#define SUBTILE_CL_ERRORS throwing
#endif

#if defined(__GNUC__)
#define SUBTILE_CL_QUOTE(name) #name
#define SUBTILE_CL_TAG_OF(name) __attribute__((abi_tag(SUBTILE_CL_QUOTE(name))))
#define SUBTILE_CL_TAG SUBTILE_CL_TAG_OF(SUBTILE_CL_ERRORS)
#else
#define SUBTILE_CL_TAG
#endif

#if defined(CL_VERSION_1_2)
#define SUBTILE_CL_VERSION v12
#else
#define SUBTILE_CL_VERSION v11
#endif

#if defined(__USE_DEV_VECTOR)
#define SUBTILE_CL_VECTORS _uservector
#elif defined(__NO_STD_VECTOR)
#define SUBTILE_CL_VECTORS _fixedvector
#else
#define SUBTILE_CL_VECTORS _stdvector
#endif

#if defined(__USE_DEV_STRING)
#define SUBTILE_CL_STRINGS _userstring
#elif defined(__NO_STD_STRING)
#define SUBTILE_CL_STRINGS _ownstring
#else
#define SUBTILE_CL_STRINGS _stdstring
#endif

// Later C headers mark as deprecated many of the calls that these bindings exist to make.
// clang-format off
#if defined(__GNUC__)
#define SUBTILE_CL_PUSH_WARNINGS \
  _Pragma("GCC diagnostic push") _Pragma("GCC diagnostic ignored \"-Wdeprecated-declarations\"")
#define SUBTILE_CL_POP_WARNINGS _Pragma("GCC diagnostic pop")
#elif defined(_MSC_VER)
#define SUBTILE_CL_PUSH_WARNINGS __pragma(warning(push)) __pragma(warning(disable : 4996))
#define SUBTILE_CL_POP_WARNINGS __pragma(warning(pop))
#else
#define SUBTILE_CL_PUSH_WARNINGS
#define SUBTILE_CL_POP_WARNINGS
#endif

#define SUBTILE_CL_JOIN(a, b, c) a##b##c
#define SUBTILE_CL_MODE(a, b, c) SUBTILE_CL_JOIN(a, b, c)
#define SUBTILE_CL_BEGIN_NAMESPACE                                                             \
  SUBTILE_CL_PUSH_WARNINGS namespace subtile { namespace cl { inline namespace SUBTILE_CL_MODE( \
      SUBTILE_CL_VERSION, SUBTILE_CL_VECTORS, SUBTILE_CL_STRINGS) {
#define SUBTILE_CL_END_NAMESPACE }}} SUBTILE_CL_POP_WARNINGS
// clang-format on

// A C function and its name, as two arguments, so that an error cannot name the wrong call.
#define SUBTILE_CL_CALL(function) ::function, #function
