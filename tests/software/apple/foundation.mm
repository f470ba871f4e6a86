// Reference counts, pools and strings, and the record of broken rules.
#include <stdlib.h>
#include <string.h>

#include <mutex>
#include <vector>

#include "device.h"

Controls controls;

static std::mutex mutex;
static std::string violations;
static thread_local std::vector<id> pooled;
static thread_local int pools;

bool violation(const std::string& rule) {
  std::lock_guard<std::mutex> guard(mutex);
  violations += rule + "\n";
  return false;
}

NSError* make_error(const char* reason) {
  NSError* error = [[[NSError alloc] init] autorelease];
  error->reason = [[NSString stringWithUTF8String:reason] retain];
  return error;
}

extern "C" Controls* software_metal_controls() { return &controls; }

// The rules broken since the last call, one to a line.
extern "C" const char* software_metal_violations() {
  static std::string taken;
  std::lock_guard<std::mutex> guard(mutex);
  taken.swap(violations);
  violations.clear();
  return taken.c_str();
}

@implementation NSObject
+ (id)alloc {
  NSObject* object = class_createInstance(self, 0);
  object->references = 1;
  controls.objects++;
  return object;
}
- (id)init {
  return self;
}
- (id)retain {
  __atomic_add_fetch(&references, 1, __ATOMIC_SEQ_CST);
  return self;
}
- (void)release {
  if (__atomic_sub_fetch(&references, 1, __ATOMIC_SEQ_CST) == 0) [self dealloc];
}
- (id)autorelease {
  if (!pools) violation("an object was autoreleased without a pool");
  pooled.push_back(self);
  return self;
}
- (void)dealloc {
  controls.objects--;
  object_dispose(self);
}
@end

@implementation NSAutoreleasePool
- (id)init {
  pools++;
  depth = pooled.size();
  return self;
}
- (void)drain {
  while (pooled.size() > depth) {
    id last = pooled.back();
    pooled.pop_back();
    [last release];
  }
  pools--;
  [self release];
}
@end

@implementation NSString
+ (NSString*)stringWithUTF8String:(const char*)characters {
  NSString* string = [[[NSString alloc] init] autorelease];
  string->text = strdup(characters);
  return string;
}
- (const char*)UTF8String {
  return text;
}
- (void)dealloc {
  free(text);
  [super dealloc];
}
@end

@implementation NSURL
+ (NSURL*)fileURLWithPath:(NSString*)path {
  NSURL* url = [[[NSURL alloc] init] autorelease];
  url->file = [path retain];
  return url;
}
- (NSString*)path {
  return file;
}
- (void)dealloc {
  [file release];
  [super dealloc];
}
@end

@implementation NSError
- (NSString*)localizedDescription {
  return reason;
}
- (void)dealloc {
  [reason release];
  [super dealloc];
}
@end
