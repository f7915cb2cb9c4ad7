#include "ggml/log.hpp"

#include <ggml-impl.h>

#include <exception>

namespace subtile::ggml {

void log_line(ggml_log_level level, std::string_view text) noexcept {
  ggml_log_internal(level, "subtile: %.*s\n", static_cast<int>(text.size()), text.data());
}

// It allocates nothing, since the exception may be that memory has run out.
void log_exception(std::string_view action) noexcept {
  const auto report = [&](const char* cause) {
    GGML_LOG_ERROR("subtile: cannot %.*s: %s\n", static_cast<int>(action.size()), action.data(),
                   cause);
  };
  try {
    throw;
  } catch (const std::exception& exception) {
    report(exception.what());
  } catch (...) {
    report("unknown exception");
  }
}

}  // namespace subtile::ggml
