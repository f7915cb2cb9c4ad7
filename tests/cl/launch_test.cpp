// The ways to launch a kernel, and events, on a real driver.
#include <atomic>
#include <functional>
#include <string>
#include <utility>

#include "cl/on_driver.hpp"
#include "subtile/core/shape.hpp"

namespace subtile::cl_test {
namespace {

using Launches = OnDriver;
using Events = OnDriver;

bool has_ended(const cl::Event& event) {
  return event.getInfo<CL_EVENT_COMMAND_EXECUTION_STATUS>() == CL_COMPLETE;
}

TEST_F(Launches, TakeAnOffsetLocalMemoryAndThreeDimensions) {
  const cl::Buffer buffer = upload(count_up(8));
  cl::Kernel mirror(program(), "mirror");
  mirror.setArg(0, buffer);
  mirror.setArg(1, cl::Local(4 * sizeof(int)));
  queue.enqueueNDRangeKernel(mirror, 4, 4, 4);
  EXPECT_EQ(download(buffer), (Ints{0, 1, 2, 3, 7, 6, 5, 4}));

  cl::Kernel locate(program(), "locate");
  locate.setArg(0, sizeof(cl_mem), &buffer);
  queue.enqueueNDRangeKernel(locate, cl::NullRange, cl::ndRange<Shape<2, 1, 2, 2>>());
  EXPECT_EQ(download(buffer), (Ints{0, 1, 2, 3, 100, 101, 102, 103}));
}

TEST_F(Launches, AClassDerivedFromAWrapperIsPassedAsItsHandle) {
  struct Named : cl::Buffer {
    std::string name;
  };
  const Named buffer{upload({1, 1}), "ones"};
  cl::Kernel add(program(), "foo");
  EXPECT_EQ(STATUS_RETURNED(queue.enqueueTask(add)), CL_INVALID_KERNEL_ARGS);
  add.setArg(0, buffer);
  add.setArg(1, 5);
  queue.enqueueTask(add);
  EXPECT_EQ(download(buffer), (Ints{6, 1}));
}

TEST_F(Launches, EnqueueArgsTellsItsFormsApart) {
  const cl::CommandQueue& constant_queue = queue;
  const cl::UserEvent event(context);
  event.setStatus(CL_COMPLETE);
  const std::vector<cl::Event> events = {event, event};
  const auto describe = [&](const cl::EnqueueArgs& launch) {
    const bool own = launch.queue_() == queue();
    EXPECT_TRUE(own || launch.queue_() == cl::CommandQueue::getDefault()());
    return std::vector<std::size_t>{own, launch.events_.size(), launch.offset_[0],
                                    launch.global_[0], launch.local_[0]};
  };
  const auto expect_ranges = [&](std::size_t own, std::size_t waits, const auto&... front) {
    using Parts = std::vector<std::size_t>;
    EXPECT_EQ(describe(cl::EnqueueArgs(front..., 8)), (Parts{own, waits, 0, 8, 0}));
    EXPECT_EQ(describe(cl::EnqueueArgs(front..., 8, 4)), (Parts{own, waits, 0, 8, 4}));
    EXPECT_EQ(describe(cl::EnqueueArgs(front..., 2, 8, 4)), (Parts{own, waits, 2, 8, 4}));
  };
  expect_ranges(0, 0);
  expect_ranges(0, 2, events);
  expect_ranges(0, 1, event);
  expect_ranges(1, 0, constant_queue);
  expect_ranges(1, 2, constant_queue, events);
  expect_ranges(1, 1, constant_queue, event);
}

TEST_F(Launches, MakeKernelWaitsForItsEventAndFitsStdFunction) {
  using Add = cl::make_kernel<cl::Buffer&, const int&>;
  const std::function<Add::type_> add = Add(program(), "foo");
  cl::Buffer buffer = upload(count_up(4));
  const cl::UserEvent gate(context);
  const Add::result_type done = add(cl::EnqueueArgs(gate, 4), buffer, 10);
  cl::flush();
  EXPECT_FALSE(has_ended(done));
  gate.setStatus(CL_COMPLETE);
  done.wait();
  EXPECT_EQ(download(buffer), count_up(4, 10));
}

TEST_F(Launches, ABadArgumentStopsTheLaunch) {
  const cl::Buffer buffer = upload({1});
  const cl::Kernel kernel(program(), "foo");
  cl::KernelFunctor bound = kernel.bind(queue, 1, 1);
  bound(buffer, 1);  // With these left in place, a launch would succeed.
  cl::make_kernel<cl::Buffer, cl_int4> typed(kernel);
  EXPECT_EQ(STATUS_RETURNED((typed(cl::EnqueueArgs(queue, 1), buffer, {}), typed.getError())),
            CL_INVALID_ARG_SIZE);
  EXPECT_EQ(STATUS_RETURNED((bound(buffer, cl_int4{}), bound.getError())), CL_INVALID_ARG_SIZE);
  EXPECT_EQ(download(buffer), Ints{2});
}

template <std::size_t... kIndices>
cl::Event launch_with_indices(const cl::Program& program, const cl::EnqueueArgs& launch,
                              const cl::Buffer& sum, std::index_sequence<kIndices...> /*indices*/) {
  return cl::make_kernel<cl::Buffer, decltype(int{kIndices})...>(program, "f")(launch, sum,
                                                                               int{kIndices}...);
}

TEST_F(Launches, MakeKernelTakesThirtyTwoArguments) {
  std::string parameters;
  std::string body;
  for (int i = 0; i < 31; ++i) {
    const std::string index = std::to_string(i);
    parameters.append(", int a").append(index);
    body.append("v[").append(index).append("] = a").append(index).append(";");
  }
  const cl::Program wide("kernel void f(global int* v" + parameters + ") {" + body + "}", true);
  const cl::Buffer buffer = upload(Ints(31, -1));
  launch_with_indices(wide, cl::EnqueueArgs(queue, 1), buffer, std::make_index_sequence<31>());
  EXPECT_EQ(download(buffer), count_up(31));
}

TEST_F(Launches, KernelFunctorTakesAWaitListLast) {
  const cl::Buffer buffer = upload({0, 0});
  cl::KernelFunctor add = cl::Kernel(program(), "foo").bind(queue, 1, 1, 1);
  const cl::UserEvent gate(context);
  std::vector<cl::Event> events = {gate};
  const cl::Event first = add(buffer, 1, &events);
  queue.flush();
  EXPECT_FALSE(has_ended(first));
  gate.setStatus(CL_COMPLETE);
  add(buffer, 2, &std::as_const(events));
  add(buffer, 4, nullptr);
  add(buffer, 8, NULL);  // NOLINT(modernize-use-nullptr): as old programs write it
  EXPECT_EQ(add.getError(), CL_SUCCESS);
  EXPECT_EQ(download(buffer), (Ints{0, 15}));
}

TEST_F(Launches, ANativeKernelSeesItsBuffer) {
  if ((device.getInfo<CL_DEVICE_EXECUTION_CAPABILITIES>() & CL_EXEC_NATIVE_KERNEL) == 0) {
    GTEST_SKIP() << "the device runs no native kernels";
  }
  struct Arguments {
    int step;
    void* values;
  };
  const auto add = [](void* block) {
    const auto* const copy = static_cast<Arguments*>(block);
    static_cast<int*>(copy->values)[1] += copy->step;
  };
  const cl::Buffer buffer = upload({1, 2});
  Arguments arguments = {40, buffer()};
  const std::vector<cl::Memory> objects = {buffer};
  const std::vector<const void*> places = {static_cast<const void*>(&arguments.values)};
  const std::pair<void*, std::size_t> block = {&arguments, sizeof(arguments)};
  ASSERT_EQ(queue.enqueueNativeKernel(add, block, &objects, &places), CL_SUCCESS);
  EXPECT_EQ(download(buffer), (Ints{1, 42}));
  EXPECT_EQ(STATUS_RETURNED(queue.enqueueNativeKernel(add, block, &objects)), CL_INVALID_VALUE);
}

TEST_F(Events, MarkersAndBarriersWaitForTheirLists) {
  const cl::CommandQueue other(context);
  const cl::UserEvent gate(context);
  const std::vector<cl::Event> gates = {gate};
  std::vector<cl::Event> events(2);
  queue.enqueueMarkerWithWaitList(&gates, &events[0]);
  other.enqueueBarrierWithWaitList(&gates, &events[1]);
  EXPECT_FALSE(has_ended(events[0]) || has_ended(events[1]));
  gate.setStatus(CL_COMPLETE);
  EXPECT_EQ(cl::WaitForEvents(events), CL_SUCCESS);
  EXPECT_TRUE(has_ended(events[0]) && has_ended(events[1]));

  events.clear();  // Empty but with storage, which must not reach the driver.
  EXPECT_EQ(queue.enqueueMarkerWithWaitList(&events), CL_SUCCESS);
}

TEST_F(Events, CallBackAndAreProfiled) {
  const cl::CommandQueue profiled(CL_QUEUE_PROFILING_ENABLE);
  const cl::Buffer buffer = upload({0});
  const cl::Event event =
      cl::make_kernel<cl::Buffer, int>(program(), "foo")(cl::EnqueueArgs(profiled, 1), buffer, 1);
  static std::atomic<cl_int> seen;
  seen = kUnset;
  const auto note = [](cl_event, cl_int status, void* data) {
    static_cast<std::atomic<cl_int>*>(data)->store(status);
    static_cast<std::atomic<cl_int>*>(data)->notify_one();
  };
  ASSERT_EQ(event.setCallback(CL_COMPLETE, note, &seen), CL_SUCCESS);
  event.wait();
  seen.wait(kUnset);
  EXPECT_EQ(seen, CL_COMPLETE);

  cl_ulong start = 0;
  event.getProfilingInfo(CL_PROFILING_COMMAND_START, &start);
  EXPECT_GT(start, 0U);
  EXPECT_GE(event.getProfilingInfo<CL_PROFILING_COMMAND_END>(), start);
  EXPECT_EQ(event.getInfo<CL_EVENT_COMMAND_QUEUE>()(), profiled());
}

}  // namespace
}  // namespace subtile::cl_test
