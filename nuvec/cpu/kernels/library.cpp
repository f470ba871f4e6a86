// What Python sees of this library: a table of functions by name.
#include <errno.h>
#include <unistd.h>

#include <unordered_map>

#include "common.h"

namespace nuvec {
namespace {

std::unordered_map<std::string, void*>& table() {
  static std::unordered_map<std::string, void*> functions;
  return functions;
}

// Every command of the CPU starts here, with its kernel as the handle.
const char* run(const Command* command) {
  try {
    return reinterpret_cast<Run>(command->kernel)(command);
  } catch (const std::bad_alloc&) {
    return "[eval] The CPU ran out of memory for a kernel's work space.";
  }
}

// The parameters are followed by the text that opens an error message.
struct ReadParams {
  long descriptor, position, bytes;
};

const char* read_file(const Command* command) {
  const auto& p = command->as<ReadParams>();
  for (long done = 0; done < p.bytes;) {
    long got = pread(p.descriptor, command->buffer(0) + done, std::min(p.bytes - done, 1l << 30),
                     p.position + done);
    if (got > 0) {
      done += got;
    } else if (got == 0 || errno != EINTR) {
      static thread_local std::string message;
      const char* cause =
          got == 0 ? "the file has become shorter since it was opened" : strerror(errno);
      message = std::string(command->params + sizeof p) + cause + ".";
      return message.c_str();
    }
  }
  return nullptr;
}

NUVEC_ON_LOAD() {
  publish("run", run);
  publish("read_file", read_file);
}

}  // namespace

void publish(const std::string& name, void* function) { table()[name] = function; }

}  // namespace nuvec

extern "C" __attribute__((visibility("default"))) void* nuvec_lookup(const char* name) {
  auto found = nuvec::table().find(name);
  return found == nuvec::table().end() ? nullptr : found->second;
}
