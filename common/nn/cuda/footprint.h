#pragma once

#include <cstdint>
#include <span>

#include "common/job/job.h"
#include "common/nn/cuda/recorder.h"
#include "common/nn/cuda/survey.h"

/// What a job needs of a GPU, and what it may have.
namespace cistern::nn::cuda {

/// The sizes of one back end's buffers.
struct Footprint {
  bool training = false;
  uint32_t members = 1;  ///< The GPUs that share each batch.
  uint64_t arena_bytes = 0;
  uint64_t weight_floats = 0;  ///< Training holds these twice, like the next: values and gradients.
  uint64_t row_floats = 0;
  uint64_t batch_words = 0;
  uint64_t result_floats = 0;
  uint64_t lookups = 0;
  uint64_t scratch_bytes = 0;

  /// Notes the lookups and scratch memory that these operations need for `rows` rows.
  void add_operations(std::span<const Operation> operations, uint32_t rows, Precision precision);

  /// What NVIDIA's libraries hold beside the back end's own allocations.
  uint64_t overhead_bytes() const;
  uint64_t total_bytes() const;
};

/// A group divides a batch only if every member gets two rows, which BatchNorm needs. Otherwise its first works alone.
constexpr bool is_divided(uint32_t rows, uint32_t members) { return members > 1 && rows >= 2 * members; }

/// The job as each of `members` GPUs runs it, when together they take at most `rows` rows at a time.
Job member_job(const Job& job, uint32_t rows, uint32_t members);

/// From a dry run of the model, for cells of one id and no id repeated.
Footprint measure(const Job& job, uint32_t rows, bool training, uint32_t members = 1);

/// The most rows, up to `train.batch_size`, whose footprint fits `budget`; 0 if none do.
uint32_t largest_batch(const Job& job, uint64_t budget, bool training, uint32_t members = 1);

/// How many of the job's processes use one card.
struct Tenants {
  uint32_t trainers = 1;
  uint32_t evaluators = 1;
};

/// A trainer's part of the job's share of the card, after what evaluators may take while it trains.
uint64_t training_budget(const Job& job, const Gpu& gpu, Tenants tenants = {});

/// Throws BadInput, naming the precision and the card, if one lacks the other.
void require_precision(Precision precision, const Gpu& gpu);

/// Throws BadInput, with the sizes and the largest batch that would fit, if a member of a trainer does not fit its
/// budget or, where the GPU says, its free memory.
void require_training_fits(const Job& job, const Gpu& gpu, uint32_t members, Tenants tenants = {});

/// The rows to score at a time within `evaluation.memory`. Throws BadInput if not even one fits.
uint32_t require_scoring_rows(const Job& job);

}  // namespace cistern::nn::cuda
