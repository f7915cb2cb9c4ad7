#pragma once

namespace subtile::ggml {

/// Whether the host program's ggml is the one that the plug-in was built for. If not, it logs how
/// to rebuild.
///
/// ggml's structs and enumerations change from commit to commit while `GGML_BACKEND_API_VERSION`
/// stays the same, so that number is no guard.
bool matches_host_version();

}  // namespace subtile::ggml
