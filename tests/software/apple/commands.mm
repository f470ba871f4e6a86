// Command buffers and encoders, and the thread that runs them.
//
// It runs each one late, so a host that reads a result early, or reuses an input, gets wrong
// values.
#include <Block.h>

#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "work.h"

typedef void (^Handler)(id<MTLCommandBuffer>);

@interface SoftwareCommands : NSObject <MTLCommandBuffer> {
 @public
  Work* work;
  SoftwareQueue* queue;
  BOOL ignored;
  Handler handler;
  NSInteger state;
  NSError* failure;
  BOOL encoding;
  double started, ended;
}
@end

@interface SoftwareEncoder : NSObject <MTLComputeCommandEncoder> {
 @public
  SoftwareCommands* commands;
  Operation* next;
  NSUInteger max_threads;
}
@end

namespace {

struct Pending {
  std::mutex mutex;
  std::condition_variable arrival;
  std::deque<SoftwareCommands*> queue;
  std::atomic<long> completed{0};
};

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void serve(Pending* pending) {
  for (;;) {
    std::unique_lock<std::mutex> lock(pending->mutex);
    const bool idle = pending->queue.empty();
    pending->arrival.wait(lock, [&] { return !pending->queue.empty(); });
    SoftwareCommands* commands = pending->queue.front();
    pending->queue.pop_front();
    lock.unlock();
    for (bool late = !idle; !late || controls.hold; late = true)
      std::this_thread::sleep_for(std::chrono::microseconds(500));
    @autoreleasepool {
      commands->started = now();
      const std::string reason =
          commands->ignored ? "Submissions Ignored" : execute(*commands->work);
      commands->ended = now();
      if (!reason.empty()) commands->failure = [make_error(reason.c_str()) retain];
      commands->state =
          reason.empty() ? MTLCommandBufferStatusCompleted : MTLCommandBufferStatusError;
      pending->completed++;
      if (commands->handler) commands->handler(commands);
      // As macOS may, it ignores the command buffers that this queue makes from now on.
      if (!reason.empty()) __atomic_store_n(&commands->queue->failed, YES, __ATOMIC_RELAXED);
      [commands release];
    }
  }
}

Pending& pending() {
  static Pending* only = [] {
    Pending* made = new Pending();
    std::thread(serve, made).detach();
    return made;
  }();
  return *only;
}

bool is_open(SoftwareCommands* commands) {
  if (commands->state != MTLCommandBufferStatusNotEnqueued)
    return violation("a command buffer was changed after commit");
  return !commands->encoding || violation("an encoder was not ended first");
}

bool is_slot(NSUInteger index) {
  return index < kSlots || violation("there are only 31 buffer slots");
}

bool is_complete(const Operation& dispatch) {
  for (unsigned long i = 0; i < dispatch.kernel->count; i++) {
    const auto& argument = dispatch.kernel->arguments[i];
    const Slot& slot = dispatch.slots[argument.slot];
    if (!slot.buffer && slot.bytes.size() < argument.size)
      return violation("an argument is not bound, or has too few bytes");
    if (slot.offset % 4 || (slot.offset % argument.size && argument.size <= 16)) {
      return violation("a buffer's offset is not a multiple of 4 and of the element's size");
    }
  }
  return true;
}

}  // namespace

@implementation SoftwareEncoder
- (void)setComputePipelineState:(id<MTLComputePipelineState>)state {
  next->kernel = ((SoftwarePipeline*)state)->kernel;
  max_threads = [state maxTotalThreadsPerThreadgroup];
}
- (void)setBuffer:(id<MTLBuffer>)buffer offset:(NSUInteger)offset atIndex:(NSUInteger)index {
  if (is_slot(index)) next->slots[index] = {((SoftwareBuffer*)buffer)->allocation, offset, {}};
}
- (void)setBytes:(const void*)bytes length:(NSUInteger)length atIndex:(NSUInteger)index {
  const char* first = static_cast<const char*>(bytes);
  if (!length || length > 4096) violation("setBytes takes from 1 to 4,096 bytes");
  if (is_slot(index)) next->slots[index] = {nullptr, 0, {first, first + length}};
}
- (void)dispatchThreadgroups:(MTLSize)groups threadsPerThreadgroup:(MTLSize)threads {
  if (!commands || !next->kernel)
    return void(violation("a dispatch needs an open encoder with a pipeline"));
  if (!groups.width || !threads.width) return void(violation("a dispatch is empty"));
  if (groups.height * groups.depth * threads.height * threads.depth != 1)
    return void(violation("only grids of one dimension are modelled"));
  if (threads.width > max_threads)
    return void(violation("a threadgroup is larger than its pipeline allows"));
  next->groups = groups.width;
  next->threads = threads.width;
  if (is_complete(*next)) commands->work->operations.push_back(*next);
  controls.dispatches++;
}
- (void)memoryBarrierWithScope:(NSUInteger)scope {
  if (commands && scope & MTLBarrierScopeBuffers)
    commands->work->operations.push_back({Operation::kBarrier, next->encoder});
  controls.barriers++;
}
- (void)endEncoding {
  if (commands) commands->encoding = NO;
  [commands release];
  commands = nil;
}
- (void)dealloc {
  if (commands) violation("an encoder was released before it was ended");
  [commands release];
  delete next;
  [super dealloc];
}
@end

@implementation SoftwareCommands
- (id<MTLComputeCommandEncoder>)computeCommandEncoderWithDispatchType:(NSUInteger)type {
  static std::atomic<long> encoders;
  if (!is_open(self)) return nil;
  if (type != MTLDispatchTypeConcurrent) violation("only concurrent encoders are modelled");
  SoftwareEncoder* encoder = [[[SoftwareEncoder alloc] init] autorelease];
  encoder->commands = [self retain];
  encoder->next =
      new Operation{Operation::kDispatch, ++encoders, nullptr, std::vector<Slot>(kSlots)};
  encoding = YES;
  return encoder;
}
- (void)encodeWaitForEvent:(id<MTLSharedEvent>)event value:(uint64_t)value {
  if (is_open(self))
    work->operations.push_back(
        {.kind = Operation::kWait, .event = (SoftwareEvent*)event, .value = value});
}
- (void)encodeSignalEvent:(id<MTLSharedEvent>)event value:(uint64_t)value {
  if (is_open(self))
    work->operations.push_back(
        {.kind = Operation::kSignal, .event = (SoftwareEvent*)event, .value = value});
}
- (void)addCompletedHandler:(Handler)given {
  if (state != MTLCommandBufferStatusNotEnqueued)
    return void(violation("a handler was added after commit"));
  handler = Block_copy(given);
}
- (void)commit {
  if (!is_open(self)) return;
  state = MTLCommandBufferStatusCommitted;
  std::lock_guard<std::mutex> guard(pending().mutex);
  work->number = ++controls.commits;
  work->completed_before = pending().completed;
  pending().queue.push_back([self retain]);
  pending().arrival.notify_one();
}
- (NSInteger)status {
  return state;
}
- (NSError*)error {
  return failure;
}
- (double)GPUStartTime {
  return started;
}
- (double)GPUEndTime {
  return ended;
}
- (void)dealloc {
  if (handler) Block_release(handler);
  [failure release];
  [queue release];
  delete work;
  [super dealloc];
}
@end

@implementation SoftwareEvent
- (void)setSignaledValue:(uint64_t)value {
  if (value > signaled) signaled = value;
}
@end

@implementation SoftwareQueue
- (id<MTLCommandBuffer>)commandBufferWithUnretainedReferences {
  SoftwareCommands* commands = [[[SoftwareCommands alloc] init] autorelease];
  commands->work = new Work();
  commands->queue = [self retain];
  commands->ignored = __atomic_load_n(&failed, __ATOMIC_RELAXED);
  return commands;
}
- (void)addResidencySet:(id<MTLResidencySet>)set {
}
@end
