#include "io/deferred_signals.hpp"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <mutex>

#include "base/fail.hpp"

namespace subtile::io {
namespace {

constexpr int kEndingSignals[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGPIPE, SIGXCPU, SIGXFSZ};

std::mutex mutex;
int holders = 0;
std::atomic<int> waiting_signal = 0;
std::atomic<pid_t> holding_process = 0;

void end_by(int number) {
  std::signal(number, SIG_DFL);
  kill(getpid(), number);
}

// A handler and not a mask, since any thread of the process may be the one to get the signal.
void note_signal(int number) {
  if (getpid() != holding_process) return end_by(number);  // A child of `fork` has no writer.
  waiting_signal = number;
}

void replace_handlers(void (*from)(int), void (*to)(int)) {
  for (const int number : kEndingSignals) {
    struct sigaction current{};
    if (sigaction(number, nullptr, &current) == 0 && current.sa_handler == from) {
      std::signal(number, to);
    }
  }
}

}  // namespace

DeferredSignals::DeferredSignals() {
  const std::scoped_lock lock(mutex);
  if (holding_process.exchange(getpid()) != getpid()) holders = 0;
  if (holders++ == 0) replace_handlers(SIG_DFL, note_signal);
}

DeferredSignals::~DeferredSignals() {
  const std::scoped_lock lock(mutex);
  if (--holders > 0) return;
  replace_handlers(note_signal, SIG_DFL);
  if (const int number = waiting_signal.exchange(0)) end_by(number);
}

void DeferredSignals::check() {
  if (waiting_signal != 0) fail("writing it was interrupted");
}

}  // namespace subtile::io
