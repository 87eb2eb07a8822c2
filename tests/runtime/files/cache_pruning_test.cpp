#include "runtime/files/cache_pruning.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

namespace plumb::runtime {
namespace {

namespace fs = std::filesystem;

class CachePruning : public testing::Test {
 protected:
  void SetUp() override {
    std::string pattern = fs::path(testing::TempDir()) / "plumb-XXXXXX";
    ASSERT_NE(mkdtemp(pattern.data()), nullptr);
    folder = pattern;
  }
  void TearDown() override { fs::remove_all(folder); }

  /// A file of 100 bytes.
  fs::path add(const std::string& name, int days_old) const {
    const fs::path path = folder / name;
    std::ofstream(path) << std::string(100, 'x');
    fs::last_write_time(path, fs::file_time_type::clock::now() - std::chrono::days(days_old));
    return path;
  }
  static std::string entry(char digit) { return 'c' + std::string(31, digit); }

  fs::path folder;
};

TEST_F(CachePruning, TheLeastRecentlyUsedEntriesGoAndOtherFilesStay) {
  const fs::path fresh = add(entry('0'), 1), stale = add(entry('1'), 2), used = add(entry('2'), 3);
  const fs::path foreign = add("notes.txt", 9);
  note_use(used);
  prune_daily(folder, 250);
  EXPECT_TRUE(fs::exists(fresh) && fs::exists(used) && fs::exists(foreign));
  EXPECT_FALSE(fs::exists(stale));
}

TEST_F(CachePruning, ItIsDoneOnceADay) {
  prune_daily(folder, 0);
  const fs::path later = add(entry('0'), 5);
  prune_daily(folder, 0);
  EXPECT_TRUE(fs::exists(later));
  add(".plumb-pruned", 2);
  prune_daily(folder, 0);
  EXPECT_FALSE(fs::exists(later));
}

}  // namespace
}  // namespace plumb::runtime
