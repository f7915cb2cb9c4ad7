#pragma once

#include "cuda/plan.hpp"

namespace subtile::cuda {

/// The time of a legal plan in microseconds. It is good for ranking plans, not for predicting.
double estimate_microseconds(const Plan& plan, const Task& task, const Card& card);

}  // namespace subtile::cuda
