#include "gil.hpp"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>

namespace subtile::python {
namespace {

std::atomic<int> running_calls = 0;

}  // namespace

ReleasedGil::ReleasedGil() {
  ++running_calls;
  state_ = PyEval_SaveThread();
}

ReleasedGil::~ReleasedGil() {
  --running_calls;
  try {
    PyEval_RestoreThread(state_);
  } catch (...) {
    // An interpreter that is ending answers with `pthread_exit`, whose unwinding would abort the
    // process in this destructor. Python 3.14 parks such a thread by itself.
    for (;;) pause();
  }
}

void ReleasedGil::await_calls_at_exit() {
  pthread_atfork(nullptr, nullptr, [] { running_calls = 0; });
  // This runs when no other thread can take the GIL any more, so no new call begins.
  Py_AtExit([] {
    while (running_calls > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  });
}

}  // namespace subtile::python
