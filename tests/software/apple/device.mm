// The device and what it creates: buffers, libraries and pipelines.
#include "device.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include <fstream>
#include <sstream>
#include <vector>

constexpr size_t kMaxBuffer = 256 << 20;
// A library file is this line, followed by the source. Its functions are built when asked for.
static const std::string kMagic = "software metallib\n";

static id refused(const char* rule) { return violation(rule), nil; }

static id failed(NSError** error, const char* reason) {
  if (error) *error = make_error(reason);
  return nil;
}

@implementation MTLCompileOptions
- (void)setFastMathEnabled:(BOOL)enabled {
  exact = !enabled;
}
- (NSUInteger)languageVersion {
  return version ? version : MTLLanguageVersion3_1;
}
- (void)setLanguageVersion:(NSUInteger)number {
  version = number;
}
@end

@implementation MTLResidencySetDescriptor
@end

@implementation SoftwareBuffer
- (NSUInteger)storageMode {
  return controls.hide ? MTLStorageModePrivate : MTLStorageModeShared;
}
- (void*)contents {
  if (controls.hide) violation("a private buffer was asked for its contents");
  return allocation->start;
}
- (void)dealloc {
  allocation->alive = false;
  if (owned) free(allocation->start);
  controls.buffers--;
  [super dealloc];
}
@end

@interface SoftwareResidency : NSObject <MTLResidencySet> {
  long pending;
}
@end
@implementation SoftwareResidency
- (void)addAllocation:(id)buffer {
  pending += ((SoftwareBuffer*)[buffer retain])->allocation->length;
}
- (void)removeAllocation:(id)buffer {
  pending -= ((SoftwareBuffer*)buffer)->allocation->length;
  [buffer release];
}
- (void)requestResidency {
}
- (void)commit {
  controls.resident += pending;
  pending = 0;
}
@end

@implementation SoftwarePipeline
// As on a real GPU, it is below 1,024 for a kernel that does not ask for a number.
- (NSUInteger)maxTotalThreadsPerThreadgroup {
  return kernel->max_threads ? kernel->max_threads : 448;
}
- (NSUInteger)threadExecutionWidth {
  return 32;
}
@end

@interface SoftwareFunction : NSObject <MTLFunction> {
 @public
  const Reflection* kernel;
}
@end
@implementation SoftwareFunction
@end

// The loaded shared object, or null with the reason in `message`.
static void* build(const char* source, const char* function, std::string& message) {
  std::vector<char> result(1 << 16);
  void* module = controls.compile(source, function, result.data(), result.size())
                     ? dlopen(result.data(), RTLD_NOW)
                     : nullptr;
  const char* loading = module ? nullptr : dlerror();
  message = loading ? loading : result.data();
  return module;
}

@interface SoftwareLibrary : NSObject <MTLLibrary> {
 @public
  NSString* source;
  void* module;
}
@end
@implementation SoftwareLibrary
- (id)newFunctionWithName:(NSString*)name {
  std::string message;
  void* built = module ? module : build([source UTF8String], [name UTF8String], message);
  void* symbol =
      built ? dlsym(built, (std::string([name UTF8String]) + "_reflection").c_str()) : nullptr;
  if (!symbol) return nil;
  SoftwareFunction* function = [[SoftwareFunction alloc] init];
  function->kernel = static_cast<const Reflection*>(symbol);
  return function;
}
- (void)dealloc {
  [source release];
  [super dealloc];
}
@end

@interface SoftwareDevice : NSObject <MTLDevice>
@end
@implementation SoftwareDevice
- (NSString*)name {
  return [NSString stringWithUTF8String:"software Metal"];
}
- (NSUInteger)maxBufferLength {
  return kMaxBuffer;
}
- (uint64_t)recommendedMaxWorkingSetSize {
  return 4 * kMaxBuffer;
}
- (NSUInteger)maxThreadgroupMemoryLength {
  return 32768;
}
- (BOOL)hasUnifiedMemory {
  return YES;
}
- (BOOL)supportsFamily:(NSInteger)family {
  return family <= 1000 + controls.family;
}
- (id)newCommandQueue {
  controls.queues++;
  return [[SoftwareQueue alloc] init];
}
- (id)newSharedEvent {
  return [[SoftwareEvent alloc] init];
}

static id new_buffer(void* address, size_t length, NSUInteger options) {
  if (options != MTLResourceHazardTrackingModeUntracked)
    return refused("only shared, untracked buffers are modelled");
  if (!length || length > kMaxBuffer)
    return refused("a buffer's length is 0 or above maxBufferLength");
  if (controls.buffers >= controls.max_buffers) return refused("too many buffers exist at once");
  SoftwareBuffer* buffer = [[SoftwareBuffer alloc] init];
  buffer->owned = !address;
  if (!address) address = memset(aligned_alloc(256, length / 256 * 256 + 256), 0xff, length);
  buffer->allocation = new Allocation{static_cast<char*>(address), length};
  controls.buffers++;
  controls.buffers_created++;
  return buffer;
}
- (id)newBufferWithLength:(NSUInteger)length options:(NSUInteger)options {
  return new_buffer(nullptr, length, options);
}
- (id)newBufferWithBytesNoCopy:(void*)address
                        length:(NSUInteger)length
                       options:(NSUInteger)options
                   deallocator:(void (^)(void*, NSUInteger))deallocator {
  if ((uintptr_t(address) | length) % NSPageSize())
    return refused("a no-copy buffer is not whole pages");
  return new_buffer(address, length, options);
}

- (id)newResidencySetWithDescriptor:(MTLResidencySetDescriptor*)descriptor error:(NSError**)error {
  return [[SoftwareResidency alloc] init];
}

- (id)newLibraryWithURL:(NSURL*)file error:(NSError**)error {
  std::stringstream content;
  content << std::ifstream([[file path] UTF8String]).rdbuf();
  if (content.str().rfind(kMagic, 0)) return failed(error, "Invalid library file");
  SoftwareLibrary* library = [[SoftwareLibrary alloc] init];
  library->source = [[NSString stringWithUTF8String:content.str().c_str() + kMagic.size()] retain];
  controls.file_libraries++;
  return library;
}

- (id)newLibraryWithSource:(NSString*)source
                   options:(MTLCompileOptions*)options
                     error:(NSError**)error {
  if (!options || !options->exact) violation("a shader was compiled with fast math");
  controls.language = options ? options->version : 0;
  if (strstr([source UTF8String], "namespace nuvec") && controls.language != MTLLanguageVersion3_1)
    violation("one of our shaders was not compiled as MSL 3.1");
  std::string message;
  void* module = build([source UTF8String], nullptr, message);
  if (!module) return failed(error, message.c_str());
  SoftwareLibrary* library = [[SoftwareLibrary alloc] init];
  library->module = module;
  controls.source_libraries++;
  return library;
}

- (id)newComputePipelineStateWithFunction:(id<MTLFunction>)function error:(NSError**)error {
  SoftwarePipeline* pipeline = [[SoftwarePipeline alloc] init];
  pipeline->kernel = ((SoftwareFunction*)function)->kernel;
  return pipeline;
}
@end

id<MTLDevice> MTLCreateSystemDefaultDevice(void) { return [[SoftwareDevice alloc] init]; }
