#include "core/cpus.h"

#include <sched.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <limits>
#include <string>
#include <thread>

namespace proa {
namespace {

constexpr double kUnlimited = std::numeric_limits<double>::infinity();

int cpus_in_affinity_mask() {
#if defined(__linux__)
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof mask, &mask) == 0) return CPU_COUNT(&mask);
#endif
  return static_cast<int>(std::thread::hardware_concurrency());
}

// No quota is spelled "max" in v2 and -1 in v1.
double quota_of_group(const std::string& folder) {
  double quota = 0, period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? quota / period : kUnlimited;
}

// A group is also bound by its ancestors, and a container sees its own group as the root.
double tightest_quota(const std::string& mount, std::string group) {
  double quota = quota_of_group(mount);
  for (; group.size() > 1 && group[0] == '/'; group.erase(group.rfind('/'))) {
    quota = std::min(quota, quota_of_group(mount + group));
  }
  return quota;
}

double cgroup_quota() {
  double quota = kUnlimited;
  std::ifstream groups("/proc/self/cgroup");
  for (std::string id, controllers, group; std::getline(groups, id, ':') &&
                                           std::getline(groups, controllers, ':') &&
                                           std::getline(groups, group);) {
    if (controllers.empty()) {
      quota = std::min(quota, tightest_quota("/sys/fs/cgroup", group));
    } else if (("," + controllers + ",").find(",cpu,") != std::string::npos) {
      quota = std::min(quota, tightest_quota("/sys/fs/cgroup/cpu", group));
    }
  }
  return quota;
}

}  // namespace

int available_cpus() {
  const double cpus = std::min<double>(cpus_in_affinity_mask(), std::ceil(cgroup_quota()));
  return std::max(1, static_cast<int>(cpus));
}

}  // namespace proa
