#include "runtime/threads/thread_pool.hpp"

#include <sched.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <barrier>
#include <fstream>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include <gtest/gtest.h>

#include <subtile/error.hpp>

#include "runtime/threads/cores.hpp"

namespace subtile {
namespace {

class Pool : public testing::Test {
 protected:
  void TearDown() override {
    set_executor(nullptr);
    set_threads(0);
  }
};

/// Whether a loop runs each index once, and never two tasks at once under one worker.
bool runs_each_once(int count, int workers) {
  std::vector<std::atomic<int>> runs(count);
  std::vector<std::atomic<int>> tasks_in_hand(workers);
  std::atomic<bool> has_clashed = false;
  parallel_for(count, workers, [&](std::int64_t index, int worker) {
    if (++tasks_in_hand.at(worker) != 1) has_clashed = true;
    ++runs.at(index);
    --tasks_in_hand[worker];
  });
  return !has_clashed && std::ranges::all_of(runs, [](const auto& each) { return each == 1; });
}

/// Returns only if that many threads really take part. Gives their ids.
std::vector<pid_t> meet(int workers) {
  std::barrier everyone(workers);
  std::vector<pid_t> ids(workers);
  parallel_for(workers, workers, [&](std::int64_t, int worker) {
    ids[worker] = gettid();
    everyone.arrive_and_wait();
  });
  return ids;
}

TEST_F(Pool, RunsEachIndexOnce) {
  for (const int workers : {1, 2, 3, 70, 5}) {
    for (const int count : {0, 1, 2, 7, 1000}) {
      EXPECT_TRUE(runs_each_once(count, workers)) << count << " on " << workers;
    }
  }
}

TEST_F(Pool, OneWorkerTakesOverTheShareOfAnotherThatIsStuck) {
  constexpr int kCount = 100;
  std::atomic<int> done = 0;
  parallel_for(kCount, 2, [&](std::int64_t index, int) {
    while (index == 0 && done < kCount - 1) std::this_thread::yield();
    ++done;
  });
  EXPECT_EQ(done, kCount);
}

TEST_F(Pool, PassesOnAnExceptionAndGoesOnWorking) {
  std::barrier both(2);
  const auto throw_on_helper = [&](std::int64_t, int worker) {
    both.arrive_and_wait();
    if (worker == 1) throw std::range_error("from the helper");
  };
  EXPECT_THROW(parallel_for(2, 2, throw_on_helper), std::range_error);
  EXPECT_TRUE(runs_each_once(100, 2));
}

TEST_F(Pool, TakesCallsFromSeveralThreadsAndFromItsOwnTasks) {
  std::atomic<int> wrong = 0;
  const auto call = [&] {
    for (int round = 0; round < 200; ++round) {
      parallel_for(3, 3,
                   [&](std::int64_t, int) { wrong += runs_each_once(9, 2 + round % 3) ? 0 : 1; });
    }
  };
  {
    const std::jthread first(call);
    const std::jthread second(call);
    call();
  }
  EXPECT_EQ(wrong, 0);
}

TEST_F(Pool, SleepsWhenIdleAndWakesAgain) {
  const auto is_asleep = [](pid_t id) {
    std::string status;
    std::getline(std::ifstream("/proc/self/task/" + std::to_string(id) + "/stat"), status);
    return status.find(") S ") != std::string::npos;
  };
  const std::vector<pid_t> ids = meet(3);
  while (!is_asleep(ids[1]) || !is_asleep(ids[2])) std::this_thread::yield();
  EXPECT_EQ(meet(3), ids);
}

TEST_F(Pool, WorksInAChildForkedInTheMiddleOfALoop) {
  meet(3);
  int status = -1;
  parallel_for(2, 2, [&](std::int64_t index, int) {
    if (index != 0) return;
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);
      meet(3);
      _exit(runs_each_once(100, 3) ? 0 : 1);
    }
    waitpid(child, &status, 0);
  });
  EXPECT_EQ(status, 0);
}

TEST_F(Pool, CountFollowsTheRequestOrElseTheAffinityMask) {
  set_threads(7);
  EXPECT_EQ(threads(), 7);
  EXPECT_THROW(set_threads(-1), Error);
  std::jthread([] {
    cpu_set_t one_core{};
    CPU_SET(sched_getcpu(), &one_core);
    ASSERT_EQ(sched_setaffinity(0, sizeof one_core, &one_core), 0);
    set_threads(0);
    EXPECT_EQ(threads(), 1);
  }).join();
}

TEST_F(Pool, AHostsExecutorReplacesIt) {
  struct Backwards final : Executor {
    int threads() const override { return 5; }
    void run(int count, Work work, void* context) override {
      for (calls = 0; calls < count; ++calls) work(context, count - 1 - calls);
    }
    int calls = 0;
  } executor;
  set_executor(&executor);
  EXPECT_EQ(threads(), 5);
  EXPECT_TRUE(runs_each_once(100, threads()));
  EXPECT_EQ(executor.calls, 5);

  executor.calls = 0;
  set_executor(nullptr);
  EXPECT_TRUE(runs_each_once(100, 2));
  EXPECT_EQ(executor.calls, 0);
}

TEST_F(Pool, AScopedExecutorServesOnlyItsThreadWhileItLives) {
  struct Counting final : Executor {
    explicit Counting(int count) : size(count) {}
    int threads() const override { return size; }
    void run(int count, Work work, void* context) override {
      ++runs;
      for (int index = 0; index < count; ++index) work(context, index);
    }
    int size;
    int runs = 0;
  };
  Counting global(3);
  Counting outer(4);
  Counting inner(5);
  const auto run_loop = [] { EXPECT_TRUE(runs_each_once(100, threads())); };
  set_executor(&global);
  {
    const ScopedExecutor outer_scope(outer);
    {
      const ScopedExecutor inner_scope(inner);
      EXPECT_EQ(threads(), 5);
      run_loop();
    }
    run_loop();
    std::thread(run_loop).join();
  }
  run_loop();
  EXPECT_EQ(inner.runs, 1);
  EXPECT_EQ(outer.runs, 1);
  EXPECT_EQ(global.runs, 2);
  set_executor(nullptr);
}

class ControlGroups : public testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(mkdtemp(root_.data()), nullptr); }
  void TearDown() override {
    for (auto path = made_.rbegin(); path != made_.rend(); ++path) std::remove(path->c_str());
    rmdir(root_.c_str());
  }

  void write(const std::string& path, const char* text) {
    for (auto end = path.find('/'); end != std::string::npos; end = path.find('/', end + 1)) {
      made_.push_back(root_ + '/' + path.substr(0, end));
      mkdir(made_.back().c_str(), S_IRWXU);
    }
    made_.push_back(root_ + '/' + path);
    std::ofstream(made_.back()) << text;
  }

  std::optional<int> limit(const char* membership) {
    write("membership", membership);
    return core_limit(root_ + "/membership", root_);
  }

 private:
  std::string root_ = testing::TempDir() + "subtile-groups-XXXXXX";
  std::vector<std::string> made_;
};

TEST_F(ControlGroups, TheTightestAncestorCountsInVersion2) {
  write("pod/box/cpu.max", "max 100000\n");
  EXPECT_EQ(limit("0::/pod/box\n"), std::nullopt);
  write("pod/cpu.max", "250000 100000\n");
  write("cpu.max", "800000 100000\n");
  EXPECT_EQ(limit("0::/pod/box\n"), 3);
  EXPECT_EQ(limit("0::/\n"), 8);
}

TEST_F(ControlGroups, AContainerSeesItsGroupAsTheRootInVersion1) {
  write("cpu/cpu.cfs_period_us", "100000\n");
  write("cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(limit("4:cpu,cpuacct:/docker/1f\n"), std::nullopt);
  write("cpu/cpu.cfs_quota_us", "50000\n");
  EXPECT_EQ(limit("5:cpuset:/docker/1f\n4:cpu,cpuacct:/docker/1f\n"), 1);
  EXPECT_EQ(limit("5:cpuset:/docker/1f\n"), std::nullopt);
}

}  // namespace
}  // namespace subtile
