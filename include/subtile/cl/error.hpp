#pragma once

#include "subtile/cl/error_name.hpp"

#ifdef __CL_ENABLE_EXCEPTIONS

#include <exception>
#include <stdexcept>
#include <string>

// Outside the inline namespace: one handler catches the errors of files in every configuration.
namespace subtile {
namespace cl {

/// What a failed call throws when __CL_ENABLE_EXCEPTIONS is defined.
class Error : public std::exception {
 public:
  /// Copies both texts.
  Error(cl_int code, const char* text = nullptr, const char* build_log = "")
      : code_(code), text_(text ? text : "empty"), build_log_(build_log ? build_log : "") {}

  /// The name of the C function that failed.
  const char* what() const noexcept override { return text_.what(); }

  /// The status code.
  cl_int err() const noexcept { return code_; }

  /// The status code's name, such as "CL_INVALID_KERNEL_ARGS".
  const char* name() const noexcept { return errorName(code_); }

  /// What the compiler said, after a failed build, compile or link. Otherwise "".
  const char* buildLog() const noexcept { return build_log_.what(); }

  /// All of the above: "clBuildProgram: CL_BUILD_PROGRAM_FAILURE (-11)", then any log below it.
  std::string message() const {
    std::string text = std::string(what()) + ": " + name() + " (" + std::to_string(code_) + ")";
    if (*buildLog() != '\0') text.append("\n").append(buildLog());
    return text;
  }

 private:
  // The standard library's only string that is copied without throwing.
  using SharedText = std::runtime_error;

  cl_int code_;
  SharedText text_;
  SharedText build_log_;
};

}  // namespace cl
}  // namespace subtile

#endif
