// Where tensors live, and where new ones go.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "tensor/ref.h"

namespace proa {

// Devices are numbered as they are first used.
using Device = uint8_t;
inline constexpr Device kHost = 0, kNoDevice = 255;

// False until a device is added. So long, none of the rest need be called.
extern bool devices_in_use;

// `programs` is the proa.lazy._programs.DevicePrograms that runs its work.
Device add_device(std::string name, Ref programs);
Device device_count();
const std::string& device_name(Device device);
PyObject* device_programs(Device device);

[[noreturn]] void refuse_mixing(Device first, Device second);

// The device of the op or library function that is running. Its helper tensors go there too.
inline thread_local Device chosen_device = kNoDevice;

class DeviceScope {
 public:
  explicit DeviceScope(Device device)
      : before_(devices_in_use ? std::exchange(chosen_device, device) : kNoDevice) {}
  DeviceScope(const DeviceScope&) = delete;
  ~DeviceScope() {
    if (devices_in_use) chosen_device = before_;
  }

 private:
  Device before_;
};

// Where a kernel puts its results.
inline Device result_device() {
  return devices_in_use && chosen_device != kNoDevice ? chosen_device : kHost;
}

// Where the user's new tensors go: by this thread's choice, or else by that of the process.
inline thread_local Device thread_default_device = kNoDevice;
extern Device process_default_device;
inline Device default_device() {
  if (!devices_in_use) return kHost;
  return thread_default_device == kNoDevice ? process_default_device : thread_default_device;
}

// A device's tensors have addresses that no memory has, so offsets and overlaps work as on the
// host.
void* reserve_addresses(size_t bytes);
void release_addresses(void* start);
inline bool is_reserved(const void* address) {
  return reinterpret_cast<uintptr_t>(address) >> 62 == 1;
}

}  // namespace proa
