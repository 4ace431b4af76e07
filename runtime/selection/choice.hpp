#pragma once

// Which place a task goes to, and why.

#include "runtime/selection/database.hpp"
#include "runtime/selection/op_list.hpp"
#include "runtime/selection/place.hpp"
#include "runtime/selection/task.hpp"

namespace kfuse::runtime {

/// A config, with its devices opened. It never changes once it is in use.
struct Roster {
  SelectionConfig config;
  std::vector<std::shared_ptr<const experimental::Executor>> executors;
  std::vector<Place> places = {};  ///< None if selection is off.
};

class Choice {
 public:
  /// Only a choice that is `binding` counts towards the next trial of another device.
  Choice(const Roster& roster, Database& database, const Task& task, bool binding);

  /// Null if no place can run the task.
  [[nodiscard]] const Place* place() const { return chosen_ != nullptr ? chosen_->place : nullptr; }
  /// Made if an executor was considered.
  [[nodiscard]] const StepOps& ops();
  /// The verdict, and then a line for each place.
  [[nodiscard]] std::vector<std::string> reasons() const;

 private:
  struct Offer {
    const Place* place = nullptr;
    std::string obstacle = {};  ///< Empty if it can run the task.
    std::int64_t runs = 0;
    std::optional<double> measured_seconds = {};
    std::optional<double> estimated_seconds = {};
    double move_seconds = 0;
    double free_share = 1;  ///< Of its memory, while the task runs.
  };

  [[nodiscard]] std::string obstacle(const Place& place);
  [[nodiscard]] Offer make_offer(const Place& place);
  [[nodiscard]] double move_seconds(const Place& place) const;
  /// What the strategy minimises. Infinite for a time that is not known.
  [[nodiscard]] double cost(const Offer& offer, std::optional<double> seconds) const;
  [[nodiscard]] double cost(const Offer& offer) const;
  void consider_trials(std::int64_t turn);

  const Roster& roster_;
  const Database& database_;
  const Task& task_;
  std::optional<StepOps> ops_;
  std::vector<Offer> offers_;
  const Offer* chosen_ = nullptr;
  const char* verdict_ = "";
};

}  // namespace kfuse::runtime
