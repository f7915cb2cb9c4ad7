// Checks for the C++11 programs, which GoogleTest does not support.
#pragma once

#include <cstdio>

inline int& failure_count() {
  static int count = 0;
  return count;
}

inline void record(bool passed, const char* text, const char* file, int line) {
  if (passed) return;
  std::printf("%s:%d: failed: %s\n", file, line, text);
  ++failure_count();
}

#define CHECK(...) record((__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)

constexpr int kSkipped = 77;
