#include "core/cpu_quota.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

namespace plumb {
namespace {

class CpuQuota : public testing::Test {
 protected:
  CpuQuota() { EXPECT_NE(mkdtemp(root.data()), nullptr); }
  ~CpuQuota() override { std::filesystem::remove_all(root); }

  void put(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories(std::filesystem::path(root + path).parent_path());
    std::ofstream(root + path) << text << '\n';
  }

  std::string root = testing::TempDir() + "plumb-XXXXXX";
};

TEST_F(CpuQuota, IsThatOfTheStrictestGroupAboveTheProcess) {
  put("/proc/self/cgroup", "0::/pods/pod/app");
  put("/sys/fs/cgroup/pods/pod/app/cpu.max", "max 100000");
  EXPECT_EQ(cpu_quota(root), std::nullopt);
  put("/sys/fs/cgroup/pods/cpu.max", "800000 100000");
  put("/sys/fs/cgroup/pods/pod/cpu.max", "250000 100000");
  EXPECT_EQ(cpu_quota(root), 2.5);
}

TEST_F(CpuQuota, IsFoundInAContainerThatSeesItsGroupAsTheRoot) {
  put("/proc/self/cgroup", "0::/");
  put("/sys/fs/cgroup/cpu.max", "50000 100000");
  EXPECT_EQ(cpu_quota(root), 0.5);
}

TEST_F(CpuQuota, IsReadFromVersionOneOfControlGroups) {
  put("/proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc\n0::/");
  put("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000");
  put("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1");
  EXPECT_EQ(cpu_quota(root), std::nullopt);
  put("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "300000");
  EXPECT_EQ(cpu_quota(root), 3);
}

TEST_F(CpuQuota, IsAbsentWithoutControlGroups) { EXPECT_EQ(cpu_quota(root), std::nullopt); }

}  // namespace
}  // namespace plumb
