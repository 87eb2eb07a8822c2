#include <cmath>

#include "backend/cuda/tuning/task.h"
#include "backend/cuda/tuning/verdict.h"
#include "workbench.h"

namespace plumb::backend::cuda {
namespace {

Trial trial(int family, double microseconds, float factor = 1) {
  Tensor values = random_tensor(DType::F32, 1000, 1);
  for (float& value : values.values<float>()) value *= factor;
  return {"", microseconds, {values}, family};
}

TEST(Verdict, TheQuickestWins) {
  const Verdict verdict = judge(std::vector{trial(0, 9), trial(1, 3), trial(1, 4)}, true);
  EXPECT_EQ(verdict.winner, 1);
  EXPECT_TRUE(verdict.rejected.empty());
}

TEST(Verdict, AFamilyThatSharesAFaultCannotVouchForItself) {
  const Verdict verdict =
      judge(std::vector{trial(0, 9), trial(1, 3, 2), trial(1, 4, 2), trial(2, 5)}, true);
  EXPECT_EQ(verdict.winner, 3);
  EXPECT_EQ(verdict.rejected, (std::vector<size_t>{1, 2}));
}

TEST(Verdict, ACandidateThatFailedCannotWin) {
  EXPECT_EQ(judge(std::vector<Trial>{{"no such algorithm"}, trial(1, 3)}, true).winner, 1);
}

TEST(Verdict, Tf32IsNoticedWhereFp32WasAskedFor) {
  EXPECT_FALSE(agree(trial(0, 1), trial(1, 1, 1.0005F), true));
  EXPECT_TRUE(agree(trial(0, 1), trial(1, 1, 1.0005F), false));
}

TEST(Verdict, UnwrittenElementsAreNoticed) {
  Trial partial = trial(1, 1);
  std::ranges::fill(partial.samples[0].values<float>().last(5), NAN);
  EXPECT_FALSE(agree(trial(0, 1), partial, false));
  EXPECT_TRUE(agree(partial, partial, false));
}

TEST(Verdict, CodesMayDifferByOneStepButNoMore) {
  const auto all = [](DType type, float value) {
    return Trial{"", 1, {Tensor({100}, std::vector(100, value)).to(type)}};
  };
  EXPECT_TRUE(agree(all(DType::U8, 1), all(DType::U8, 2), true));
  EXPECT_FALSE(agree(all(DType::U8, 200), all(DType::U8, 202), true));
  EXPECT_TRUE(agree(all(DType::F8E5M2, 8), all(DType::F8E5M2, 10), false));
  EXPECT_FALSE(agree(all(DType::F8E4M3FN, 8), all(DType::F8E4M3FN, 16), false));
  EXPECT_FALSE(agree(all(DType::I32, 5000), all(DType::I32, 5005), true));
}

Task task_of(Workbench& bench, ir::ScalarOp op, const Size& count, bool square = false) {
  const plan::BufferId a = bench.output(DType::F32, count);
  const plan::BufferId b = square ? a : bench.output(DType::F32, count);
  const plan::Step& step = bench.add_elementwise(op, a, b, bench.output(DType::F32, count));
  std::vector<plan::BufferId> originals;
  Task task = make_task(step, bench.buffers, originals);
  EXPECT_EQ(originals.at(task.step.writes[0]), step.writes[0]);
  return task;
}

TEST(Task, OnlyStepsThatDifferInNothingButTheirBuffersShareASignature) {
  Workbench bench;
  const auto signature = [&](const auto&... arguments) {
    return task_of(bench, arguments...).signature;
  };
  const std::string first = signature(ir::ScalarOp::Mul, 8);
  EXPECT_EQ(first, signature(ir::ScalarOp::Mul, 8));
  EXPECT_NE(first, signature(ir::ScalarOp::Add, 8));
  EXPECT_NE(first, signature(ir::ScalarOp::Mul, 9));
  EXPECT_NE(first, signature(ir::ScalarOp::Mul, 8, true));
  EXPECT_NE(signature(ir::ScalarOp::Mul, Size::symbol(0, "n")),
            signature(ir::ScalarOp::Mul, Size::symbol(1, "n")));
}

TEST(Task, StepsThatDifferOnlyInAScaleShareAStructure) {
  const auto scaled_by = [](double scale, int64_t count) {
    Workbench bench;
    const plan::BufferId x = bench.output(DType::F32, count);
    plan::Step& step =
        bench.add_elementwise(ir::ScalarOp::Mul, x, x, bench.output(DType::F32, count));
    std::get<plan::Generated>(step.work).kernel.body[1].op = plan::Instruction::Literal{scale};
    std::vector<plan::BufferId> originals;
    return make_task(step, bench.buffers, originals);
  };
  EXPECT_EQ(scaled_by(2, 8).structure, scaled_by(3, 8).structure);
  EXPECT_NE(scaled_by(2, 8).signature, scaled_by(3, 8).signature);
  EXPECT_NE(scaled_by(2, 8).structure, scaled_by(2, 9).structure);
}

TEST(Task, BucketsArePowersOfTwo) {
  Workbench bench;
  const Task task = task_of(bench, ir::ScalarOp::Add, Size::symbol(0, "n"));
  EXPECT_EQ(task.bucket({65}), task.bucket({128}));
  EXPECT_NE(task.bucket({128}), task.bucket({129}));
  EXPECT_NE(task.bucket({0}), task.bucket({1}));
  EXPECT_TRUE(task.is_empty({0}));
}

}  // namespace
}  // namespace plumb::backend::cuda
