// How much of the machine this process may use.
#pragma once

namespace proa {

// The CPUs in the affinity mask, or fewer under a cgroup (v1 or v2) quota. At least 1.
int available_cpus();

}  // namespace proa
