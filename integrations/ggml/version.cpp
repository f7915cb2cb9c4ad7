#include "ggml/version.hpp"

#include <string_view>

#include "ggml/log.hpp"

namespace subtile::ggml {
namespace {

/// ggml reports a short hash, perhaps with `-dirty`, or `unknown` if its source was no checkout.
bool may_be_same_commit(std::string_view built_for, std::string_view host) {
  host = host.substr(0, host.find('-'));
  return built_for.empty() || host == "unknown" || built_for.starts_with(host);
}

}  // namespace

bool matches_host_version() {
  const std::string_view version = ggml_version();
  const std::string_view built_commit = SUBTILE_GGML_COMMIT;
  if (version.substr(0, version.find('-')) == SUBTILE_GGML_VERSION &&
      may_be_same_commit(built_commit, ggml_commit())) {
    return true;
  }
  log(GGML_LOG_LEVEL_ERROR,
      "not loaded: it was built for ggml {} ({:.9}) and this is {} ({}); rebuild it with "
      "cmake -DSUBTILE_LLAMA_SOURCE=<the source tree of this llama.cpp>",
      SUBTILE_GGML_VERSION, built_commit.empty() ? "unknown" : built_commit, version,
      ggml_commit());
  return false;
}

}  // namespace subtile::ggml
