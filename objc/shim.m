// Compiled without ARC: methods named new… return an owned object, and the others' are retained
// here.
#include "shim.h"

#import <Foundation/Foundation.h>
#import <Metal/Metal.h>
#include <stdio.h>
#include <string.h>

#define OPTIONS (MTLResourceStorageModeShared | MTLResourceHazardTrackingModeUntracked)

typedef id<MTLDevice> Device;
typedef id<MTLCommandBuffer> Commands;
typedef id<MTLComputeCommandEncoder> Encoder;

static const char* describe(NSError* error) {
  return error ? [[error localizedDescription] UTF8String] : "Metal gave no reason";
}

static MetalRef or_error(id object, NSError* failure, char** error) {
  if (!object) *error = strdup(describe(failure));
  return object;
}

static void release(MetalRef object) {
  @autoreleasepool {
    [(id)object release];
  }
}

static MetalRef device(void) {
  @autoreleasepool {
    return MTLCreateSystemDefaultDevice();
  }
}

static void limits(MetalRef handle, Limits* found) {
  @autoreleasepool {
    Device gpu = (Device)handle;
    snprintf(found->name, sizeof found->name, "%s", [[gpu name] UTF8String]);
    found->max_buffer_length = [gpu maxBufferLength];
    found->working_set = [gpu recommendedMaxWorkingSetSize];
    found->threadgroup_memory = [gpu maxThreadgroupMemoryLength];
    found->page_size = NSPageSize();
    found->unified_memory = [gpu hasUnifiedMemory];
    found->apple7 = [gpu supportsFamily:MTLGPUFamilyApple7];
    // The default follows the SDK that Python was built with, which may be older than the system.
    uint64_t known = MTLLanguageVersion3_1;
    if (@available(macOS 15.0, *)) known = 3 << 16 | 2;
    if (@available(macOS 26.0, *)) known = 4 << 16;
    const uint64_t usual = [[[[MTLCompileOptions alloc] init] autorelease] languageVersion];
    found->newest_language = usual > known ? usual : known;
  }
}

static MetalRef queue(MetalRef gpu) {
  @autoreleasepool {
    return [(Device)gpu newCommandQueue];
  }
}

static MetalRef buffer(MetalRef gpu, size_t length) {
  @autoreleasepool {
    return [(Device)gpu newBufferWithLength:length options:OPTIONS];
  }
}

static MetalRef wrap(MetalRef gpu, void* address, size_t length) {
  @autoreleasepool {
    return [(Device)gpu newBufferWithBytesNoCopy:address
                                          length:length
                                         options:OPTIONS
                                     deallocator:nil];
  }
}

static void* contents(MetalRef handle) {
  id<MTLBuffer> memory = (id<MTLBuffer>)handle;
  return [memory storageMode] == MTLStorageModeShared ? [memory contents] : NULL;
}

static MetalRef residency(MetalRef gpu) {
#ifdef __MAC_15_0
  if (@available(macOS 15.0, *)) {
    @autoreleasepool {
      MTLResidencySetDescriptor* descriptor =
          [[[MTLResidencySetDescriptor alloc] init] autorelease];
      id<MTLResidencySet> set = [(Device)gpu newResidencySetWithDescriptor:descriptor error:NULL];
      [set requestResidency];
      return set;
    }
  }
#endif
  return NULL;
}

static void use_residency(MetalRef commands, MetalRef set) {
#ifdef __MAC_15_0
  if (@available(macOS 15.0, *)) {
    @autoreleasepool {
      [(id<MTLCommandQueue>)commands addResidencySet:(id<MTLResidencySet>)set];
    }
  }
#endif
}

static void set_resident(MetalRef handle, MetalRef memory, int resident) {
#ifdef __MAC_15_0
  if (@available(macOS 15.0, *)) {
    @autoreleasepool {
      id<MTLResidencySet> set = (id<MTLResidencySet>)handle;
      if (resident) {
        [set addAllocation:(id<MTLBuffer>)memory];
      } else {
        [set removeAllocation:(id<MTLBuffer>)memory];
      }
      [set commit];
    }
  }
#endif
}

static MetalRef library_from_file(MetalRef gpu, const char* path, char** error) {
  @autoreleasepool {
    NSError* failure = nil;
    NSURL* file = [NSURL fileURLWithPath:[NSString stringWithUTF8String:path]];
    id library = [(Device)gpu newLibraryWithURL:file error:&failure];
    return or_error(library, failure, error);
  }
}

static MetalRef library_from_source(MetalRef gpu, const char* source, uint64_t language,
                                    char** error) {
  @autoreleasepool {
    NSError* failure = nil;
    MTLCompileOptions* options = [[[MTLCompileOptions alloc] init] autorelease];
    [options setFastMathEnabled:NO];
    [options setLanguageVersion:(MTLLanguageVersion)language];
    NSString* text = [NSString stringWithUTF8String:source];
    id library = [(Device)gpu newLibraryWithSource:text options:options error:&failure];
    return or_error(library, failure, error);
  }
}

static MetalRef pipeline(MetalRef gpu, MetalRef library, const char* name, char** error) {
  @autoreleasepool {
    NSError* failure = nil;
    NSString* text = [NSString stringWithUTF8String:name];
    id<MTLFunction> function = [[(id<MTLLibrary>)library newFunctionWithName:text] autorelease];
    if (!function) {
      *error = strdup("the library has no function of that name");
      return NULL;
    }
    id state = [(Device)gpu newComputePipelineStateWithFunction:function error:&failure];
    return or_error(state, failure, error);
  }
}

static void pipeline_limits(MetalRef state, size_t* max_threads, size_t* simd_width) {
  *max_threads = [(id<MTLComputePipelineState>)state maxTotalThreadsPerThreadgroup];
  *simd_width = [(id<MTLComputePipelineState>)state threadExecutionWidth];
}

static MetalRef event(MetalRef gpu) {
  @autoreleasepool {
    return [(Device)gpu newSharedEvent];
  }
}

static void set_event(MetalRef shared, uint64_t value) {
  [(id<MTLSharedEvent>)shared setSignaledValue:value];
}

static MetalRef commands(MetalRef handle) {
  @autoreleasepool {
    return [[(id<MTLCommandQueue>)handle commandBufferWithUnretainedReferences] retain];
  }
}

static void wait_for_event(MetalRef batch, MetalRef shared, uint64_t value) {
  @autoreleasepool {
    [(Commands)batch encodeWaitForEvent:(id<MTLSharedEvent>)shared value:value];
  }
}

static void signal_event(MetalRef batch, MetalRef shared, uint64_t value) {
  @autoreleasepool {
    [(Commands)batch encodeSignalEvent:(id<MTLSharedEvent>)shared value:value];
  }
}

static void commit(MetalRef batch, Completion completion, void* context) {
  @autoreleasepool {
    [(Commands)batch addCompletedHandler:^(Commands done) {
      @autoreleasepool {
        BOOL failed = [done status] == MTLCommandBufferStatusError;
        completion(context, failed ? describe([done error]) : NULL, [done GPUStartTime],
                   [done GPUEndTime]);
      }
    }];
    [(Commands)batch commit];
  }
}

static MetalRef encoder(MetalRef batch) {
  @autoreleasepool {
    return
        [[(Commands)batch computeCommandEncoderWithDispatchType:MTLDispatchTypeConcurrent] retain];
  }
}

static void set_pipeline(MetalRef to, MetalRef state) {
  [(Encoder)to setComputePipelineState:(id<MTLComputePipelineState>)state];
}

static void set_buffer(MetalRef to, MetalRef memory, size_t offset, size_t slot) {
  [(Encoder)to setBuffer:(id<MTLBuffer>)memory offset:offset atIndex:slot];
}

static void set_bytes(MetalRef to, const void* bytes, size_t length, size_t slot) {
  [(Encoder)to setBytes:bytes length:length atIndex:slot];
}

static void dispatch(MetalRef to, const uint32_t* groups, const uint32_t* threads) {
  @autoreleasepool {
    [(Encoder)to dispatchThreadgroups:MTLSizeMake(groups[0], groups[1], groups[2])
                threadsPerThreadgroup:MTLSizeMake(threads[0], threads[1], threads[2])];
  }
}

static void barrier(MetalRef to) { [(Encoder)to memoryBarrierWithScope:MTLBarrierScopeBuffers]; }

static void end_encoder(MetalRef to) {
  @autoreleasepool {
    [(Encoder)to endEncoding];
  }
}

const Shim* nuvec_metal_shim(void) {
#define ENTRY(name) .name = name
  static const Shim shim = {ENTRY(release),
                            ENTRY(device),
                            ENTRY(limits),
                            ENTRY(queue),
                            ENTRY(buffer),
                            ENTRY(wrap),
                            ENTRY(contents),
                            ENTRY(residency),
                            ENTRY(use_residency),
                            ENTRY(set_resident),
                            ENTRY(library_from_file),
                            ENTRY(library_from_source),
                            ENTRY(pipeline),
                            ENTRY(pipeline_limits),
                            ENTRY(event),
                            ENTRY(set_event),
                            ENTRY(commands),
                            ENTRY(wait_for_event),
                            ENTRY(signal_event),
                            ENTRY(commit),
                            ENTRY(encoder),
                            ENTRY(set_pipeline),
                            ENTRY(set_buffer),
                            ENTRY(set_bytes),
                            ENTRY(dispatch),
                            ENTRY(barrier),
                            ENTRY(end_encoder)};
  return &shim;
}
