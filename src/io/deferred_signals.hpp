#pragma once

namespace subtile::io {

/// Lets temporary files be removed before a signal such as Ctrl-C ends the process. While any of
/// these objects exists, such a signal is only noted; it takes effect when the last one is gone.
/// Signals that the program handles or ignores are left alone.
class DeferredSignals {
 public:
  DeferredSignals();
  DeferredSignals(const DeferredSignals&) = delete;
  DeferredSignals& operator=(const DeferredSignals&) = delete;
  ~DeferredSignals();

  /// Throws if a signal is waiting, so that the writer cleans up and lets it through.
  static void check();
};

}  // namespace subtile::io
