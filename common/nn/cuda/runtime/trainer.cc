#include "common/nn/cuda/runtime/trainer.h"

#include <algorithm>

#include "common/base/log.h"
#include "common/nn/cuda/slices.h"

namespace cistern::nn::cuda {

Trainer::Trainer(const Job& job, const std::vector<Gpu>& gpus, const Device& device)
    : device_(device), max_rows_(job.train.batch_size), threads_(gpus.size() == 1 ? 1 : gpus.size() + 1) {
  const auto size = static_cast<uint32_t>(gpus.size());
  const Job part = member_job(job, max_rows_, size);
  const Footprint footprint = measure(job, max_rows_, true, size);
  loss_factor_ = static_cast<float>(part.train.batch_size) / static_cast<float>(max_rows_);
  for (const Gpu& gpu : gpus) require_training_fits(job, gpu, size);
  for (const Gpu& gpu : gpus) {
    // In a group the team's deadline comes first, since it can still free a member.
    auto backend =
        std::make_unique<CudaBackend>(BackendOptions{.index = gpu.index,
                                                     .precision = job.train.precision,
                                                     .threads = std::max<size_t>(device.threads / size, 1),
                                                     .deadline = device.deadline * (size == 1 ? 1 : 2),
                                                     .budget = training_budget(job, gpu) - footprint.overhead_bytes()});
    backend->reserve(footprint);
    Member& member = members_.emplace_back();
    member.backend = backend.get();
    member.model = make_model(part, std::move(backend));
  }
}

double Trainer::train(const data::Batch& batch, const Inputs& inputs, uint64_t seed, const Gradients& gradients) {
  if (batch.rows > max_rows_) throw Error("a batch has {} rows, but train.batch_size is {}", batch.rows, max_rows_);
  if (!is_divided(batch.rows, members_.size())) {
    members_[0].backend->set_share({.loss_factor = loss_factor_});
    return members_[0].model->train(batch, inputs, seed, gradients);
  }
  for (int reforms = 0;; ++reforms) {
    try {
      return train_together(batch, inputs, seed, gradients);
    } catch (const TeamFailure& failure) {
      // Where a member's GPU is the cause, this throws the better message.
      for (const Member& member : members_) member.backend->drain();
      if (reforms == kMaxReforms)
        throw Error("an NCCL group failed {} times in a row: {}", reforms + 1, failure.what());
      log::warning("the NCCL group forms again: {}", failure.what());
    }
  }
}

double Trainer::train_together(const data::Batch& batch, const Inputs& inputs, uint64_t seed,
                               const Gradients& gradients) {
  // Any failure takes the team with it.
  std::unique_ptr<Team> team = std::move(team_);
  if (!team) {
    team = std::make_unique<Team>(device_.cuda_indices, device_.deadline);
    team->together(threads_, [&](uint32_t rank) {
      members_[rank].backend->select();
      team->join(rank);
    });
  }
  team->together(threads_, [&](uint32_t rank) {
    Member& member = members_[rank];
    const auto first_row_of = [&](uint64_t place) { return static_cast<uint32_t>(place * batch.rows / team->size()); };
    const uint32_t first = first_row_of(rank);
    slice(batch, first, first_row_of(rank + 1) - first, member.slice);
    member.backend->set_share({team.get(), rank, first, batch.rows, loss_factor_});
    member.loss = member.model->train(member.slice, inputs, seed, gradients);
  });
  team_ = std::move(team);
  double loss = 0;
  for (const Member& member : members_) loss += member.loss;
  return loss;
}

}  // namespace cistern::nn::cuda
