// Buffers, images and copies, on a real driver.
#include <algorithm>
#include <atomic>
#include <deque>

#include "cl/on_driver.hpp"
#include "subtile/core/shape.hpp"

namespace subtile::cl_test {
namespace {

using Buffers = OnDriver;
using Bytes = std::vector<unsigned char>;
constexpr std::size_t kInt = sizeof(int);

TEST(Sizes, AreZeroedListedOrPushed) {
  const auto as_ints = [](const std::size_t* sizes) { return Ints(sizes, sizes + 3); };
  cl::size_t<3> sizes;
  EXPECT_EQ(as_ints(sizes), (Ints{0, 0, 0}));
  for (const std::size_t value : {4U, 5U, 6U}) sizes.push_back(value);
  EXPECT_EQ(STATUS_RETURNED(sizes.push_back(7)), CL_MEM_OBJECT_ALLOCATION_FAILURE);
  EXPECT_EQ(as_ints(sizes), (Ints{4, 5, 6}));
  int signed_value = 1;
  EXPECT_EQ(as_ints(cl::size_t<3>{signed_value, sizes[1L], 3U}), (Ints{1, 5, 3}));

  using Tile = Shape<2, 3, 4, 5>;
  EXPECT_EQ(as_ints(cl::bufferRegion<Tile, float>()), (Ints{80, 3, 2}));
  EXPECT_EQ(as_ints(cl::bufferOrigin<Shape<0, 3, 4, 5>>()), (Ints{20, 3, 0}));
  EXPECT_EQ(as_ints(cl::imageRegion<Tile>()), (Ints{4, 3, 2}));
  EXPECT_EQ(as_ints(cl::imageOrigin<Shape<0, 1, 2, 5>>()), (Ints{2, 1, 0}));
  EXPECT_EQ(as_ints(cl::ndRange<Tile>()), (Ints{20, 3, 2}));
  EXPECT_EQ(as_ints(cl::ndOffset<Shape<0, 0, 4, 2>>()), (Ints{8, 0, 0}));
  static_assert(cl::NullRange.dimensions() == 0 && cl::NDRange(1, 2).dimensions() == 2);
}

TEST_F(Buffers, WriteCopyFillAndRead) {
  const cl::Buffer source = upload(Ints(4, 0));
  const cl::Buffer target = upload(Ints(6, 0));
  const Ints values = {7, 8, 9};
  queue.finish();
  cl::enqueueWriteBuffer(source, CL_FALSE, kInt, 3 * kInt, values.data());
  cl::enqueueCopyBuffer(source, target, 2 * kInt, kInt, 2 * kInt);
  EXPECT_EQ(cl::flush(), CL_SUCCESS);
  int last = 0;
  cl::enqueueReadBuffer(target, CL_TRUE, 2 * kInt, kInt, &last);
  EXPECT_EQ(last, 9);
  queue.enqueueFillBuffer(target, cl_int2{{5, 6}}, 4 * kInt, 2 * kInt);
  EXPECT_EQ(queue.enqueueMigrateMemObjects({source, target}, CL_MIGRATE_MEM_OBJECT_HOST),
            CL_SUCCESS);
  EXPECT_EQ(download(target), (Ints{0, 8, 9, 0, 5, 6}));
}

TEST_F(Buffers, ARectangleTakesItsSlicePitchFromTheGivenRowPitch) {
  Bytes bytes(16);
  std::iota(bytes.begin(), bytes.end(), 0);
  const cl::Buffer buffer(context, CL_MEM_COPY_HOST_PTR, 16, bytes.data());
  Bytes dense(8);
  queue.enqueueReadBufferRect(buffer, CL_TRUE, {}, {}, {2, 2, 2}, 4, 0, 0, 0, dense.data());
  EXPECT_EQ(dense, (Bytes{0, 1, 4, 5, 8, 9, 12, 13}));
}

TEST_F(Buffers, RectanglesKeepTheirOriginsAndPitchesApart) {
  const cl::Buffer wide = upload(Ints(12, 0));   // 3 rows of 4
  const cl::Buffer narrow = upload(Ints(9, 0));  // 3 rows of 3
  const Ints host = count_up(10);                // 2 rows of 5
  const auto square = cl::bufferRegion<Shape<1, 2, 2, 1>, int>();
  const auto inner = cl::bufferOrigin<Shape<0, 1, 2, 1>, int>();
  cl::enqueueWriteBufferRect(wide, CL_TRUE, inner, {kInt, 0, 0}, square, 4 * kInt, 0, 5 * kInt, 0,
                             host.data());
  cl::enqueueCopyBufferRect(wide, narrow, inner, {0, 1, 0}, square, 4 * kInt, 0, 3 * kInt, 0);
  Ints back(8, 0);  // 2 rows of 4
  cl::enqueueReadBufferRect(narrow, CL_TRUE, {0, 1, 0}, {kInt, 0, 0}, square, 3 * kInt, 0, 4 * kInt,
                            0, back.data());
  EXPECT_EQ(download(wide), (Ints{0, 0, 0, 0, 0, 0, 1, 2, 0, 0, 6, 7}));
  EXPECT_EQ(download(narrow), (Ints{0, 0, 0, 1, 2, 0, 6, 7, 0}));
  EXPECT_EQ(back, (Ints{0, 1, 2, 0, 0, 6, 7, 0}));
}

TEST_F(Buffers, MappingAndSubBuffers) {
  const std::size_t aligned = device.getInfo<CL_DEVICE_MEM_BASE_ADDR_ALIGN>() / 8;
  const int skipped = static_cast<int>(aligned / kInt);
  const cl::Buffer whole = upload(count_up(aligned));
  const cl_buffer_region region = {aligned, 3 * kInt};
  const cl::Buffer part = whole.createSubBuffer(0, CL_BUFFER_CREATE_TYPE_REGION, &region);
  EXPECT_EQ(part.getInfo<CL_MEM_ASSOCIATED_MEMOBJECT>()(), whole());
  EXPECT_EQ(download(part), count_up(3, skipped));

  cl_int err = kUnset;
  auto* mapped = static_cast<int*>(
      queue.enqueueMapBuffer(whole, CL_TRUE, CL_MAP_WRITE, kInt, kInt, nullptr, nullptr, &err));
  ASSERT_EQ(err, CL_SUCCESS);
  *mapped = -5;
  queue.enqueueUnmapMemObject(whole, mapped);
  EXPECT_EQ(download(whole)[1], -5);
}

TEST_F(Buffers, AreMadeFromAnyRange) {
  const Ints values = count_up(300);
  const std::deque<int> scattered(values.begin(), values.end());
  const cl::CommandQueue& constant_queue = queue;
  cl_int status = kUnset;
  const cl::Buffer read_only(context, scattered.begin(), scattered.end(), true, false, &status);
  EXPECT_EQ(status, CL_SUCCESS);
  EXPECT_EQ(read_only.getInfo<CL_MEM_FLAGS>(), cl_mem_flags{CL_MEM_READ_ONLY});
  EXPECT_EQ(download(read_only), values);
  const cl::Buffer reversed(constant_queue, values.rbegin(), values.rend(), false);
  EXPECT_EQ(reversed.getInfo<CL_MEM_FLAGS>(), cl_mem_flags{CL_MEM_READ_WRITE});
  EXPECT_EQ(download(reversed), Ints(values.rbegin(), values.rend()));
  EXPECT_EQ(download(cl::Buffer(values.begin(), values.end(), true)), values);

  const cl::Buffer in_place(values.begin(), values.end(), true, true);
  EXPECT_EQ(in_place.getInfo<CL_MEM_HOST_PTR>(), values.data());
  EXPECT_EQ(STATUS_STORED(cl::Buffer(values.rbegin(), values.rend(), true, true, &err)),
            CL_INVALID_HOST_PTR);
  EXPECT_EQ(STATUS_STORED(cl::Buffer(values.end(), values.end(), true, true, &err)),
            CL_INVALID_BUFFER_SIZE);
}

TEST_F(Buffers, CopyTakesAnyRange) {
  const cl::Buffer buffer = upload(Ints(4, 0));
  const std::deque<int> values = {1, 2, 3};
  EXPECT_EQ(cl::copy(values.begin(), values.end(), buffer), CL_SUCCESS);
  EXPECT_EQ(cl::copy(values.end(), values.end(), buffer), CL_SUCCESS);
  Ints back(4, -1);
  EXPECT_EQ(cl::copy(buffer, back.rbegin(), back.rend()), CL_SUCCESS);
  EXPECT_EQ(back, (Ints{0, 3, 2, 1}));
  back.resize(5);
  EXPECT_EQ(STATUS_RETURNED(cl::copy(queue, buffer, back.begin(), back.end())), CL_INVALID_VALUE);
}

TEST_F(Buffers, TheDestructorCallbackRunsOnRelease) {
  static std::atomic<bool> deleted;
  deleted = false;
  const auto note = [](cl_mem, void* flag) {
    static_cast<std::atomic<bool>*>(flag)->store(true);
    static_cast<std::atomic<bool>*>(flag)->notify_one();
  };
  {
    const cl::Buffer buffer(CL_MEM_READ_WRITE, 16);
    ASSERT_EQ(buffer.setDestructorCallback(note, &deleted), CL_SUCCESS);
    EXPECT_FALSE(deleted);
  }
  deleted.wait(false);  // Some drivers call from another thread.
}

class Images : public OnDriver {
 protected:
  static constexpr cl_mem_flags kCopy = CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR;
  static constexpr std::size_t kPixel = 4 * kInt;

  void SetUp() override {
    OnDriver::SetUp();
    if (device() && !device.getInfo<CL_DEVICE_IMAGE_SUPPORT>()) GTEST_SKIP() << "no image support";
    // Pixel i of the host's array is (i, 0, 0, 0).
    for (int i = 0; i < 64; ++i) host.push_back(cl_int4{{i, 0, 0, 0}});
  }

  /// The first channel of each pixel of a region.
  Ints read(const cl::Image& image, const cl::size_t<3>& region) const {
    std::vector<cl_int4> pixels(region[0] * region[1] * region[2]);
    queue.enqueueReadImage(image, CL_TRUE, {}, region, 0, 0, pixels.data());
    Ints firsts(pixels.size());
    std::transform(pixels.begin(), pixels.end(), firsts.begin(),
                   [](const cl_int4& pixel) { return pixel.s[0]; });
    return firsts;
  }

  const cl::ImageFormat format{CL_RGBA, CL_SIGNED_INT32};
  std::vector<cl_int4> host;
};

TEST_F(Images, OfEveryKindHoldTheirPixels) {
  const cl::Image1D line(context, kCopy, format, 3, host.data());
  EXPECT_EQ(line.getInfo<CL_MEM_TYPE>(), cl_uint{CL_MEM_OBJECT_IMAGE1D});
  EXPECT_EQ(read(line, {3, 1, 1}), count_up(3));

  const cl::Buffer storage(host.begin(), host.end(), false);
  const cl::Image1DBuffer view(context, CL_MEM_READ_ONLY, format, 5, storage);
  EXPECT_EQ(view.getImageInfo<CL_IMAGE_BUFFER>()(), storage());
  EXPECT_EQ(read(view, {5, 1, 1}), count_up(5));

  const cl::Image1DArray lines(context, kCopy, format, 2, 3, 0, host.data());
  EXPECT_EQ(lines.getImageInfo<CL_IMAGE_ARRAY_SIZE>(), 2U);
  EXPECT_EQ(read(lines, {3, 2, 1}), count_up(6));

  const cl::Image2D plane(context, kCopy, format, 3, 2, 4 * kPixel, host.data());
  EXPECT_EQ(plane.getImageInfo<CL_IMAGE_FORMAT>().image_channel_order, cl_uint{CL_RGBA});
  EXPECT_EQ(read(plane, {3, 2, 1}), (Ints{0, 1, 2, 4, 5, 6}));

  const cl::Image2DArray planes(context, kCopy, format, 3, 1, 2, 2 * kPixel, 6 * kPixel,
                                host.data());
  EXPECT_EQ(planes.getImageInfo<CL_IMAGE_ARRAY_SIZE>(), 3U);
  EXPECT_EQ(read(planes, {1, 2, 3}), (Ints{0, 2, 6, 8, 12, 14}));

  const cl::Image3D volume(context, kCopy, format, 1, 2, 3, 2 * kPixel, 6 * kPixel, host.data());
  EXPECT_EQ(volume.getImageInfo<CL_IMAGE_DEPTH>(), 3U);
  EXPECT_EQ(read(volume, cl::imageRegion<Shape<3, 2, 1, 4>>()), (Ints{0, 2, 6, 8, 12, 14}));

  std::vector<cl::ImageFormat> formats;
  context.getSupportedImageFormats(CL_MEM_READ_ONLY, CL_MEM_OBJECT_IMAGE2D, &formats);
  EXPECT_TRUE(std::any_of(formats.begin(), formats.end(), [](const cl::ImageFormat& one) {
    return one.image_channel_order == CL_RGBA && one.image_channel_data_type == CL_SIGNED_INT32;
  }));
}

TEST_F(Images, AreWrittenCopiedAndMapped) {
  const cl::Image2D first(context, kCopy, format, 2, 2, 0, host.data());
  const cl::Image2D second(context, kCopy, format, 3, 2, 0, &host[20]);
  const cl::Buffer between(CL_MEM_READ_WRITE, 4 * kPixel);
  const cl::size_t<3> column{1, 2, 1};
  cl::enqueueWriteImage(first, CL_TRUE, {1, 0, 0}, column, 3 * kPixel, 0, &host[10]);
  cl::enqueueCopyImage(first, second, {1, 0, 0}, {2, 0, 0}, column);
  cl::enqueueCopyImageToBuffer(first, between, {0, 1, 0}, {2, 1, 1}, kPixel);
  cl::enqueueCopyBufferToImage(between, second, kPixel, {1, 0, 0}, column);
  cl_int4 corner{};
  cl::enqueueReadImage(second, CL_TRUE, {2, 1, 0}, {1, 1, 1}, 0, 0, &corner);
  EXPECT_EQ(corner.s[0], 13);
  EXPECT_EQ(read(second, {3, 2, 1}), (Ints{20, 2, 10, 23, 13, 13}));

  std::size_t row_pitch = 0;
  void* mapped =
      queue.enqueueMapImage(second, CL_TRUE, CL_MAP_READ, {}, {3, 2, 1}, &row_pitch, nullptr);
  ASSERT_NE(mapped, nullptr);
  EXPECT_EQ(static_cast<int*>(mapped)[row_pitch / kInt], 23);
  queue.enqueueUnmapMemObject(second, mapped);
}

TEST_F(Images, AreFilledWithEachKindOfColour) {
  const auto filled = [&](cl_channel_type type, auto colour) {
    const cl::Image2D image(context, kCopy, {CL_RGBA, type}, 2, 1, 0, host.data());
    queue.enqueueFillImage(image, colour, {1, 0, 0}, {1, 1, 1});
    return read(image, {2, 1, 1});
  };
  EXPECT_EQ(filled(CL_SIGNED_INT32, cl_int4{{-3, 0, 0, 0}}), (Ints{0, -3}));
  EXPECT_EQ(filled(CL_UNSIGNED_INT32, cl_uint4{{3, 0, 0, 0}}), (Ints{0, 3}));
  EXPECT_EQ(filled(CL_FLOAT, cl_float4{{1, 0, 0, 0}}), (Ints{0, 0x3f800000}));
}

TEST_F(Images, AKernelReadsThroughASampler) {
  const cl::Program sampling(R"(
      kernel void sample(read_only image2d_t image, sampler_t sampler, global int* values) {
        values[get_global_id(0)] = read_imagei(image, sampler, (int2)(get_global_id(0), 1)).x;
      })",
                             true);
  const cl::Image2D image(context, kCopy, format, 2, 2, 0, host.data());
  const cl::Sampler sampler(context, CL_FALSE, CL_ADDRESS_CLAMP_TO_EDGE, CL_FILTER_NEAREST);
  const cl::Buffer values = upload(Ints(4, 0));
  cl::make_kernel<cl::Image2D, cl::Sampler, cl::Buffer> sample(sampling, "sample");
  sample(cl::EnqueueArgs(queue, 4), image, sampler, values);
  EXPECT_EQ(download(values), (Ints{2, 3, 3, 3}));
}

}  // namespace
}  // namespace subtile::cl_test
