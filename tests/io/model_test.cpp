// `load` and `save` from C++, and the outside sample files on every device.

#include <array>
#include <cstdlib>
#include <filesystem>
#include <random>

#include <gmock/gmock.h>

#include <subtile/check.hpp>
#include <subtile/subtile.hpp>

#include "refusal.hpp"

namespace subtile {
namespace {

constexpr std::array kCheckpoints = {"gptq-int4",      "gptq-int8", "awq-int4",
                                     "bnb-nf4-nested", "bnb-fp4",   "fp8-block"};

std::vector<float> values_of(const Tensor& tensor) {
  const Tensor dense = to(dequantize(tensor), Device());
  const auto* first = static_cast<const float*>(dense.data());
  return {first, first + dense.size()};
}

class Files : public testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(mkdtemp(folder_.data()), nullptr); }
  void TearDown() override { std::filesystem::remove_all(folder_); }
  std::string path(const std::string& name) const { return folder_ + "/" + name; }

 private:
  std::string folder_ = testing::TempDir() + "subtile-XXXXXX";
};

TEST_F(Files, OneThatShrinksDuringACallIsAnError) {
  // The library hands its work over after it has looked at the file, and before it reads that.
  struct Truncating : Executor {
    int threads() const override { return 2; }
    void run(int count, Work work, void* context) override {
      std::filesystem::resize_file(file, 1000);
      for (int index = 0; index < count; ++index) work(context, index);
    }
    std::string file;
  } executor;
  executor.file = path("w.npy");
  save(executor.file, random({1024, 512}, "f32"));
  const Tensor tensor = load(executor.file).only_tensor();
  const ScopedExecutor scope(executor);
  EXPECT_REFUSAL(prepare(tensor), "w.npy has changed since it was opened");
}

TEST_F(Files, EveryFormatComesBackFromSafetensors) {
  std::mt19937 dice(1);
  std::vector<NamedTensor> tensors;
  for (const Format& format : formats()) {
    if (format.name() == "c64") continue;  // It has no real values to compare.
    for (int rank = 1; rank <= 3; ++rank) {
      Extents shape = {format.block_size() * std::int64_t(1 + dice() % 5)};
      while (std::ssize(shape) < rank) shape.insert(shape.begin(), 1 + dice() % 4);
      if (format.name().starts_with("awq")) shape.insert(shape.begin(), 8);  // Rows in a word.
      tensors.push_back(
          {format.name() + "/" + std::to_string(rank), random(shape, format, dice())});
    }
  }
  save(path("all.safetensors"), tensors);

  const Model model = load(path("all.safetensors"));
  EXPECT_EQ(model.tensors().size(), tensors.size());
  for (const auto& [name, tensor] : tensors) {
    SCOPED_TRACE(name);
    EXPECT_EQ(model[name].format().name(), tensor.format().name());
    EXPECT_EQ(model[name].shape(), tensor.shape());
    EXPECT_EQ(values_of(model[name]), values_of(tensor));
  }
}

TEST_F(Files, ArraysThatLookLikeALayerComeBackAsTheyWereSaved) {
  const std::vector<NamedTensor> tensors = {
      {"fc.weight", random({4, 4}, "i8")},        {"fc.scale", random({1}, "f32")},
      {"image_blocks", random({2, 2, 16}, "u8")}, {"image_scales", random({2, 2}, "u8")},
      {"a.qweight", random({4, 8}, "i32")},       {"up", random({2, 4, 4}, "i8")},
      {"up_weight_scale", random({1}, "f32")},    {"down", random({4, 4}, "f8_e4m3")},
      {"down_scale", random({1}, "f32")}};
  for (const char* name : {"a.safetensors", "fold-1-of-5.safetensors"}) {
    save(path(name), tensors);
    const Model model = load(path(name));
    ASSERT_EQ(model.tensors().size(), tensors.size());
    for (const auto& [key, tensor] : tensors) {
      EXPECT_EQ(model[key].format(), tensor.format()) << key;
      EXPECT_EQ(values_of(model[key]), values_of(tensor)) << key;
    }
  }
}

TEST_F(Files, TensorsAreSavedFromEveryDeviceToEveryContainer) {
  const Tensor tensor = random({3, 5}, "f16");
  for (const Device device : devices()) {
    for (const char* name : {"a.gguf", "a.SafeTensors", "a.npy"}) {
      save(path(name), to(tensor, device));
      EXPECT_EQ(values_of(load(path(name)).only_tensor()), values_of(tensor)) << name;
    }
  }
}

TEST_F(Files, ATensorOutlivesItsModelAndItsFileAndIsReadOnly) {
  const Tensor saved = random({4, 64}, "q4_0");
  save(path("a.gguf"), saved);
  const Tensor loaded = load(path("a.gguf"))["tensor"];
  save(path("a.gguf"), random({4, 64}, "q4_0", 1));
  EXPECT_EQ(values_of(loaded), values_of(saved));
  EXPECT_REFUSAL(copy(loaded, saved), "read-only");
}

TEST_F(Files, ASavedGgufHasTheKeysThatItsSpecificationRequires) {
  const auto keys_for = [&](const char* format) {
    save(path("a.gguf"), random({1, 32}, format));
    std::string text;
    for (const auto& [key, json] : load(path("a.gguf")).metadata())
      text.append(key).append("=").append(json).append(" ");
    return text;
  };
  EXPECT_EQ(keys_for("f16"), R"(general.architecture="unknown" )");
  EXPECT_EQ(keys_for("q4_0"), R"(general.architecture="unknown" general.quantization_version=2 )");
}

TEST_F(Files, ANameInAnotherCaseIsFoundOnlyIfOneTensorFits) {
  const Tensor one = random({1}, "f32");
  save(path("a.gguf"), {{"up", one}, {"UP", random({2}, "f32")}, {"down", one}});
  const Model model = load(path("a.gguf"));
  EXPECT_EQ(model["UP"].size(), 2);
  EXPECT_EQ(model["up"].size(), 1);
  EXPECT_FALSE(model.contains("Up"));
  EXPECT_EQ(model.info("Down").name, "down");
  EXPECT_REFUSAL(model.only_tensor(), "3 tensors");
}

TEST_F(Files, SaveRefusesWhatTheContainerCannotHold) {
  const auto expect_refusal = [&](const char* name, const std::vector<NamedTensor>& tensors,
                                  const char* cause) {
    EXPECT_REFUSAL(save(path(name), tensors), cause);
    EXPECT_TRUE(std::filesystem::is_empty(path("")));
  };
  const Tensor plain = random({2}, "bf16");
  const Tensor grouped = random({2, 32}, "int4g32");
  expect_refusal("a.npy", {{"a", plain}}, "npy has no bf16");
  expect_refusal("a.gguf", {{"a", grouped}}, "GGUF has no int4g32");
  expect_refusal("a.gguf", {{"a", random({1, 1, 1, 1, 1}, "f32")}}, "4 dimensions");
  expect_refusal("a.gguf", {{std::string(64, 'a'), plain}}, "63 bytes");
  expect_refusal("a.gguf", {{"a\xff", plain}}, "not UTF-8");
  expect_refusal("a.gguf", {{std::string("a\0b", 3), plain}}, "NUL");
  expect_refusal("a.gguf", {{"a", plain}, {"a", plain}}, "twice");
  expect_refusal("a.safetensors", {{"a", grouped}, {"a.part1", plain}}, "twice");
  expect_refusal("a.safetensors", {{"__metadata__", plain}}, "twice");
  expect_refusal("a", {{"a", plain}}, "extension");
}

class Samples : public testing::Test {
 protected:
  void SetUp() override {
    const char* folder = std::getenv("SUBTILE_TEST_DATA");
    if (folder == nullptr || !std::filesystem::is_directory(folder)) {
      GTEST_SKIP() << "no sample files; set SUBTILE_TEST_DATA to their folder";
    }
    folder_ = folder;
  }

  Model sample(const std::string& name) const { return load(folder_ + "/" + name); }

  /// Each expected tensor has the model's values, once those are rounded to its own type.
  static void expect_values(const Model& model, const Model& expected) {
    ASSERT_EQ(model.tensors().size(), expected.tensors().size());
    for (const TensorInfo& info : expected.tensors()) {
      EXPECT_EQ(model[info.name].shape(), info.shape) << info.name;
      EXPECT_EQ(values_of(dequantize(model[info.name], info.format)),
                values_of(expected[info.name]))
          << info.name;
    }
  }

  void expect_products(Device device) const {
    std::vector<std::string> names = {"ggml/ggml-types.gguf", "public/stories260k-split"};
    for (const std::string name : kCheckpoints) names.push_back("public/" + name);
    for (const std::string& name : names) {
      const Model model = sample(name);
      for (const TensorInfo& info : model.tensors()) {
        if (info.shape.size() != 2) continue;
        const Tensor x = random({3, info.shape[1]}, "f32");
        const Tensor y = matmul(to(x, device), prepare(model[info.name], device));
        const Accuracy accuracy = Reference(x, model[info.name]).check(y);
        EXPECT_LE(accuracy.error, accuracy.bound)
            << name << " " << info.name << " " << device.name();
      }
    }
  }

 private:
  std::string folder_;
};

TEST_F(Samples, EveryGgmlTypeDecodes) {
  expect_values(sample("ggml/ggml-types.gguf"), sample("ggml/ggml-types.expected.safetensors"));
}

TEST_F(Samples, SlicesOfPublishedCheckpointsDecode) {
  for (const std::string name : kCheckpoints) {
    SCOPED_TRACE(name);
    expect_values(sample("public/" + name), sample("public/" + name + ".expected.safetensors"));
  }
}

TEST_F(Samples, EveryMatrixMultipliesOnTheCpuAndCuda) {
  for (const Device device : devices()) {
    if (device.kind() != DeviceKind::kOpenCl) expect_products(device);
  }
}

TEST_F(Samples, EveryMatrixMultipliesOnOpenCl) {
  if (std::getenv("SUBTILE_TEST_ALL") == nullptr) {
    GTEST_SKIP() << "building a kernel for each format takes a minute; set SUBTILE_TEST_ALL=1";
  }
  std::vector<Device> found = devices();
  std::erase_if(found, [](Device device) { return device.kind() != DeviceKind::kOpenCl; });
  if (found.empty()) GTEST_SKIP() << "no OpenCL device";
  for (const Device device : found) expect_products(device);
}

TEST_F(Samples, ASplitModelHasTheWholeOnesTensors) {
  const Model whole = sample("public/stories260k-q4_0.gguf");
  const Model split = sample("public/stories260k-split");
  ASSERT_EQ(split.tensors().size(), 48);
  for (const TensorInfo& info : whole.tensors()) {
    EXPECT_EQ(values_of(split[info.name]), values_of(whole[info.name])) << info.name;
  }
}

TEST_F(Samples, FilesThatCandleWrote) {
  EXPECT_THAT(values_of(sample("public/candle-test.npy").only_tensor()),
              testing::ElementsAre(0, 1, 2, 3, 4, 5, 6, 7, 8, 9));
  const Tensor codes = sample("public/candle-jfk-codes.safetensors")["codes"];
  EXPECT_EQ(codes.shape(), Extents({1, 2, 828}));
  // EnCodec's codebooks have 1024 entries.
  EXPECT_THAT(values_of(codes), testing::Each(testing::AllOf(testing::Ge(0), testing::Lt(1024))));
}

}  // namespace
}  // namespace subtile
