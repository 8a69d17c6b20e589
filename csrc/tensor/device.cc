#include "tensor/device.h"

#include <vector>

#include "core/error.h"

namespace proa {

bool devices_in_use = false;
Device process_default_device = kHost;

namespace {

struct Entry {
  std::string name;
  Ref programs;
};

constexpr uintptr_t kFirstAddress = uintptr_t{1} << 62, kRangeBytes = uintptr_t{1} << 38;

// Never destroyed, since tensors are still freed while the process exits.
auto& entries = *new std::vector<Entry>{{"cpu", Ref()}};
auto& spare_ranges = *new std::vector<void*>;
uintptr_t next_range = kFirstAddress;

}  // namespace

Device add_device(std::string name, Ref programs) {
  if (entries.size() == kNoDevice) fail(ErrorKind::RuntimeError, "too many devices are in use");
  entries.push_back({std::move(name), std::move(programs)});
  devices_in_use = true;
  return device_count() - 1;
}

Device device_count() { return static_cast<Device>(entries.size()); }
const std::string& device_name(Device device) { return entries[device].name; }
PyObject* device_programs(Device device) { return entries[device].programs.get(); }

void refuse_mixing(Device first, Device second) {
  fail(ErrorKind::RuntimeError, "expected all tensors to be on the same device, but found ",
       device_name(first), " and ", device_name(second), "; move one with .to()");
}

void* reserve_addresses(size_t bytes) {
  if (bytes >= kRangeBytes || (spare_ranges.empty() && next_range == 2 * kFirstAddress)) {
    fail(ErrorKind::MemoryError, "cannot allocate ", bytes, " bytes on a device");
  }
  if (spare_ranges.empty()) {
    return reinterpret_cast<void*>(std::exchange(next_range, next_range + kRangeBytes));
  }
  void* start = spare_ranges.back();
  spare_ranges.pop_back();
  return start;
}

void release_addresses(void* start) { spare_ranges.push_back(start); }

}  // namespace proa
