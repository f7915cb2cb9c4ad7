// Building kernels, and the cache of their binaries.

#include "opencl/session.hpp"

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "opencl/backend.hpp"

namespace subtile::opencl {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;

class Cache : public ::testing::Test {
 protected:
  void SetUp() override {
    std::string name = ::testing::TempDir() + "subtile-XXXXXX";
    ASSERT_NE(mkdtemp(name.data()), nullptr);
    folder_ = name;
  }
  void TearDown() override { fs::remove_all(folder_); }

  BinaryCache cache() const { return BinaryCache(folder_); }

  fs::path only_file() const {
    const std::vector<fs::path> files(fs::directory_iterator(folder_), {});
    EXPECT_EQ(files.size(), 1);
    return files.at(0);
  }

  std::string read_entry() const {
    std::ifstream file(only_file(), std::ios::binary);
    return {std::istreambuf_iterator<char>(file), {}};
  }

  void write_entry(const std::string& bytes) const {
    std::ofstream(only_file(), std::ios::binary) << bytes;
  }

  /// The key and the binary of the one entry.
  std::pair<std::string, std::string> parse_entry() const {
    const std::string entry = read_entry();
    const std::string key = entry.substr(entry.find('\n') + 1, std::stoul(entry));
    return {key, cache().load(key).value_or("")};
  }

  fs::path folder_;
};

TEST_F(Cache, AnyDamageIsAMiss) {
  const std::string binary("a\0b", 3);
  EXPECT_EQ(cache().load("key"), std::nullopt);
  cache().store("key", binary);
  EXPECT_EQ(cache().load("key"), binary);

  const std::string entry = read_entry();
  for (std::size_t at = 0; at < entry.size(); ++at) {
    write_entry(entry.substr(0, at));
    EXPECT_EQ(cache().load("key"), std::nullopt) << "cut at " << at;
    std::string changed = entry;
    changed[at] ^= 1;
    write_entry(changed);
    EXPECT_EQ(cache().load("key"), std::nullopt) << "changed at " << at;
  }
}

TEST_F(Cache, AnotherKeysEntryIsAMiss) {
  cache().store("other", "binary");
  const std::string entry = read_entry();
  fs::remove(only_file());
  cache().store("key", "binary");
  write_entry(entry);
  EXPECT_EQ(cache().load("key"), std::nullopt);
}

TEST_F(Cache, AFailedStoreLeavesNothingBehind) {
  cache().store("key", "binary");
  const fs::path path = only_file();
  fs::remove(path);
  fs::create_directory(path);
  cache().store("key", "binary");
  EXPECT_EQ(only_file(), path);
  EXPECT_EQ(cache().load("key"), std::nullopt);
}

class Build : public Cache {
 protected:
  void SetUp() override {
    Cache::SetUp();
    if (find_backend(0) == nullptr) GTEST_SKIP() << "there is no OpenCL device";
  }

  /// What the kernel `answer` writes, in a new session as in a new process.
  static int run(const std::string& body, BinaryCache cache) {
    const OpenClHandles handles = handles_of(0);
    Session session(cl::retained<cl::Context>(handles.context),
                    cl::retained<cl::Device>(handles.device), {}, std::move(cache));
    const cl::Buffer result = session.buffer(session.allocate(sizeof(int)), "result");
    session.kernel({"answer", "kernel void answer(global int* result) {" + body + "}"})
        .launch(session.queue(), 1, 1, result);
    int value = 0;
    check(session.queue().enqueueReadBuffer(result, CL_TRUE, 0, sizeof value, &value), "read");
    return value;
  }
};

TEST_F(Build, AFailureReportsTheLogOnOneLine) {
  EXPECT_THAT([&] { run("*result = never_declared;", cache()); },
              ::testing::ThrowsMessage<Error>(
                  ::testing::AllOf(HasSubstr("CL_BUILD_PROGRAM_FAILURE"),
                                   HasSubstr("never_declared"), ::testing::Not(HasSubstr("\n")))));
  EXPECT_TRUE(fs::is_empty(folder_));
}

TEST_F(Build, ACachedBinaryIsWhatRuns) {
  EXPECT_EQ(run("*result = 1;", cache()), 1);
  const std::string first_key = parse_entry().first;
  const auto device = cl::retained<cl::Device>(handles_of(0).device);
  EXPECT_THAT(first_key, HasSubstr(device.getInfo<CL_DEVICE_NAME>()));
  EXPECT_THAT(first_key, HasSubstr(device.getInfo<CL_DRIVER_VERSION>()));

  fs::remove(only_file());
  EXPECT_EQ(run("*result = 2;", cache()), 2);
  cache().store(first_key, parse_entry().second);
  EXPECT_EQ(run("*result = 1;", cache()), 2);
}

TEST_F(Build, ABadEntryIsRebuiltAndReplaced) {
  EXPECT_EQ(run("*result = 1;", cache()), 1);
  const std::string key = parse_entry().first;
  fs::resize_file(only_file(), fs::file_size(only_file()) / 2);
  EXPECT_EQ(run("*result = 1;", cache()), 1);
  EXPECT_NE(cache().load(key), std::nullopt);

  const std::string refused(64, '?');
  cache().store(key, refused);
  EXPECT_EQ(run("*result = 1;", cache()), 1);
  EXPECT_NE(cache().load(key), refused);
}

TEST_F(Build, ACacheThatCannotBeWrittenIsNoError) {
  // Permissions do not stop root, but nobody can make a folder inside a file.
  std::ofstream(folder_ / "file") << "text";
  EXPECT_EQ(run("*result = 1;", BinaryCache(folder_ / "file" / "cache")), 1);
}

}  // namespace
}  // namespace subtile::opencl
