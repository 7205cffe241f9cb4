// Lets tests and benchmarks read and steer the CUDA planners, without a GPU. torch_indexops/_tools/planning.py wraps
// it.
#include <map>
#include <sstream>

#include "kernels/copy/cuda/transpose_plan.h"
#include "kernels/resize/cuda/planner.h"
#include "ops/support/register.h"
#include "ops/support/resize_args.h"

namespace indexops {
namespace {

using namespace resize;

// How one axis of the target is cut into tiles.
struct Cut {
  int64_t size, tile, tiles;
  int64_t source_room = 0, source_need = 0;  // in shared memory, and by the windows themselves
};

struct Summary {
  Grid grid{};
  std::string instance;  // as its symbol reads, or empty if the plan does not choose one
  std::string tuning;
  std::vector<Cut> cuts;
  int64_t tap_room = 0, tap_need = 0;
};

std::string to_json(const char* kernel, const Summary& summary, int64_t scratch_bytes = 0) {
  std::ostringstream json;
  json << R"({"kernel": ")" << kernel << R"(", "instance": ")" << summary.instance << R"(", "tuning": ")"
       << summary.tuning << R"(", "blocks": )" << summary.grid.blocks << R"(, "threads": )" << summary.grid.threads
       << R"(, "shared_bytes": )" << summary.grid.shared_bytes << R"(, "scratch_bytes": )" << scratch_bytes
       << R"(, "tap_room": )" << summary.tap_room << R"(, "tap_need": )" << summary.tap_need << R"(, "cuts": [)";
  for (const Cut& cut : summary.cuts) {
    json << (&cut == summary.cuts.data() ? "[" : ", [")
         << c10::Join(", ", std::vector{cut.size, cut.tile, cut.tiles, cut.source_room, cut.source_need}) << "]";
  }
  return json.str() + "]}";
}

// The most sources that any tile reads, found from every window rather than from the planners' bound.
int widest_hull(const AxisMap& map, int tile) {
  int widest = 0;
  for (int64_t first = 0; first < map.target_size(); first += tile) {
    const int last = std::min<int64_t>(first + tile, map.target_size()) - 1;
    widest = std::max(widest, hull(map.window(first), map.window(last)).count);
  }
  return widest;
}

std::string type_name(const Operand& operand) {
  constexpr const char* kNames[] = {"unsigned char", "__half", "__nv_bfloat16", "float", "double"};
  return kNames[static_cast<int>(operand.type)];
}

std::string word_name(int bytes) {
  return bytes == 1   ? "unsigned char"
         : bytes == 2 ? "unsigned short"
         : bytes == 4 ? "unsigned int"
         : bytes == 8 ? "unsigned long"
                      : "indexops::Word128";
}

std::string instance_name(const char* kernel, const std::vector<std::string>& arguments) {
  return c10::str(kernel, "<", c10::Join(", ", arguments), ">");
}
std::string name_of(bool value) { return value ? "true" : "false"; }
std::string name_of(int value) { return std::to_string(value); }

Summary summarize(const Problem&, const CopyPlan&) { return {}; }

Summary summarize(const Problem& problem, const SignalPlan& plan) {
  const int row_groups = plan.row_groups.value();
  return {plan.grid,
          instance_name("resize_signal_kernel",
                        {type_name(problem.source), name_of(plan.thread_rows), name_of(plan.is_linear)}),
          "",
          {{problem.batch * problem.channels, plan.thread_rows, row_groups},
           {problem.axes[kWidth].target_size(), plan.grid.threads, plan.grid.blocks / row_groups}}};
}

Summary summarize(const Problem& problem, const WideChannelsPlan& plan) {
  const int patch_channels = plan.pixel_threads.value() * plan.kThreadPacks * plan.kPackChannels;
  return {plan.grid,
          instance_name("resize_wide_channels_kernel", {type_name(problem.source)}),
          "",
          {{problem.batch, 1, problem.batch},
           {problem.channels, patch_channels, plan.channel_patches.value()},
           {problem.axes[kHeight].target_size(), plan.patch_rows, plan.row_patches.value()},
           {problem.axes[kWidth].target_size(), plan.patch_columns.value(), plan.column_patches.value()}}};
}

Summary summarize(const Problem&, const NearestPlan& plan) {
  const int64_t threads =
      ceil_div(plan.line_words, plan.thread_words(plan.layout.word_bytes)) * ceil_div(plan.lines, plan.thread_lines);
  return {plan.grid,
          instance_name("resize_nearest_kernel", {word_name(plan.layout.word_bytes), name_of(plan.store_words)}),
          "",
          {{threads, plan.grid.threads, plan.grid.blocks}}};
}

Summary summarize(const Problem& problem, const LongAxisPlan& plan) {
  int64_t targets = problem.batch * problem.channels;
  for (const AxisMap& map : problem.axes) targets *= map.target_size();
  const AxisMap& map = problem.axes[plan.axis];
  return {plan.grid,
          instance_name("resize_long_axis_kernel", {problem.is_double() ? "double" : "float"}),
          "",
          {{targets, plan.block_targets, plan.grid.blocks}},
          map.max_taps(),
          widest_hull(map, 1)};
}

Summary summarize(const Problem& problem, const ShortWindowPlan& plan) {
  const ShortWindowInstance& instance = plan.instance;
  const auto type = [&](const Operand& operand) {
    return instance.copies ? word_name(operand.element_bytes) : type_name(operand);
  };
  Summary summary{
      plan.grid,
      instance_name("resize_short_window_kernel", {type(problem.source), type(problem.target), name_of(instance.taps),
                                                   name_of(instance.stores_direct), name_of(instance.sums_slices)}),
      plan.tuning};
  // The bytes from a tile's first source element to the end of its last.
  int64_t bytes = (widest_hull(problem.axes[kWidth], plan.tile_columns) - 1) * plan.source_pixel_bytes +
                  plan.channels.value() * problem.source.element_bytes;
  for (int i = 0; i < kBoxLevels; ++i) {
    const ShortWindowPlan::Level& level = plan.levels[i];
    const int sources = level.is_resampled() ? widest_hull(problem.axes[level.axis], level.tile) : level.tile;
    summary.cuts.push_back(
        {level.size, level.tile, level.tiles.value(), sources > 1 ? plan.source.pitches[i] : bytes, bytes});
    bytes += int64_t{std::max(sources - 1, 0)} * plan.source.pitches[i];
  }
  summary.cuts.push_back(
      {plan.columns, plan.tile_columns, plan.column_tiles.value(), plan.zero_cell, bytes + kPackBytes - 1});
  summary.tap_room = instance.taps;
  for (const AxisMap& map : problem.axes) summary.tap_need = std::max<int64_t>(summary.tap_need, widest_hull(map, 1));
  return summary;
}

Summary summarize(const Problem& problem, const TilePlan& plan) {
  const AxisMap &depth = problem.axes[kDepth], &height = problem.axes[kHeight], &width = problem.axes[kWidth];
  const TileShape& shape = plan.shape;
  const int lines = shape.slabs * (plan.register_rows ? widest_hull(height, shape.rows) : shape.rows);
  const int loaded_width = round_up(widest_hull(width, shape.columns) * shape.channels, plan.source_pack);
  const int sum_bytes = problem.is_double() ? sizeof(double) : sizeof(float);
  return {
      plan.grid,
      instance_name("resize_tile_kernel", {problem.is_double() ? "double" : "float", name_of(plan.register_rows)}),
      plan.tuning,
      {{plan.pixel_channels, shape.channels, plan.channel_tiles.value()},
       {width.target_size(), shape.columns, plan.column_tiles.value(), plan.shared.group_pitch, skewed(loaded_width)},
       {height.target_size(), shape.rows, plan.row_tiles.value(), plan.shared.total - plan.shared.loaded,
        ceil_div(lines, kGroupLines) * plan.shared.group_pitch * sum_bytes},
       {problem.batch * problem.channels / plan.pixel_channels * depth.target_size(), shape.slabs,
        ceil_div(plan.slabs, shape.slabs), plan.shared.source_taps, static_cast<int64_t>(lines * sizeof(SourceLine))}},
      plan.list_taps.value(),
      widest_hull(depth, 1) * (plan.register_rows ? 1 : widest_hull(height, 1))};
}

std::vector<std::string> resize_steps(const Tensor& source, const Tensor& target, std::string_view mode,
                                      bool align_corners, ScaleFactors scale_factors, bool antialias, bool backward,
                                      int64_t multiprocessors) {
  const Tensor &input = backward ? target : source, &output = backward ? source : target;
  const ResizeGeometry geometry("resize_steps", source, spatial_size_of(input), spatial_size_of(output), mode,
                                align_corners, scale_factors, antialias);
  const bool copies = !backward && geometry.is_nearest() && source.dtype() == target.dtype();
  const Problem problem = describe_resize(source, target, geometry.rules(input.scalar_type()),
                                          backward ? Direction::kBackward : Direction::kForward, copies);
  if (problem.is_identity()) return {};
  std::vector<std::string> steps;
  for (const Step& step : plan_resize(problem, {static_cast<int>(multiprocessors)}, planner_settings))
    std::visit(
        [&](const auto& plan) {
          steps.push_back(to_json(plan.kName, summarize(step.problem, plan), step.scratch_bytes));
        },
        step.plan);
  return steps;
}

// For making `source` contiguous. Empty if the streaming kernel does that, which needs no plan.
std::vector<std::string> transpose_steps(const Tensor& source, int64_t multiprocessors) {
  copy::Problem problem{source.const_data_ptr(), nullptr, static_cast<int>(source.element_size())};
  for (int64_t axis = source.dim() - 1; axis >= 0; --axis) problem.add_outer({source.size(axis), source.stride(axis)});
  problem = problem.with_widest_words();
  const auto plan = copy::plan_transpose(problem, {static_cast<int>(multiprocessors)});
  if (!plan) return {};
  Summary summary{
      {plan->blocks, copy::kTransposeThreads, plan->shared_bytes},
      instance_name("copy_transpose_kernel", {word_name(problem.word_bytes), name_of(plan->target_is_aligned)})};
  int64_t tile_words = plan->target_run.count * plan->target_runs.count, uncut_words = problem.words();
  for (int i = 0; i < plan->grid_rank; ++i) {
    const auto& axis = plan->grid[i];
    summary.cuts.push_back({axis.last_start + axis.extent, axis.extent, axis.tiles.value()});
    tile_words /= axis.extent;
    uncut_words /= axis.last_start + axis.extent;
  }
  summary.cuts.push_back(
      {uncut_words, tile_words, 1, plan->source_places, int64_t{plan->source_runs.count} * plan->source_run_bytes});
  return {to_json("transpose", summary)};
}

void steer(std::string forced, std::string disabled) {
  planner_settings.forced = std::move(forced);
  planner_settings.disabled = std::move(disabled);
}

// By the name of its row, then its own.
std::map<std::string, int*> tuned_values() {
  std::map<std::string, int*> values;
  for (TileTuning& row : planner_settings.tuning.tile) {
    const std::pair<const char*, int*> fields[] = {{"threads", &row.threads},
                                                   {"bytes_per_thread", &row.bytes_per_thread},
                                                   {"shared_bytes_per_thread", &row.shared_bytes_per_thread},
                                                   {"row_elements", &row.row_elements},
                                                   {"channels", &row.channels},
                                                   {"prefetch_bytes", &row.prefetch_bytes}};
    for (const auto& [name, value] : fields) values[c10::str(row.name, ".", name)] = value;
  }
  for (ShortWindowTuning& row : planner_settings.tuning.short_window) {
    for (int i = 0; i < row.kMaxTaps; ++i) values[c10::str(row.name, ".", i + 1)] = &row.bytes_per_thread[i];
  }
  return values;
}

c10::Dict<std::string, int64_t> tuning() {
  c10::Dict<std::string, int64_t> values;
  for (const auto& [name, value] : tuned_values()) values.insert(name, *value);
  return values;
}

void set_tuning(std::string name, int64_t value) { *tuned_values().at(name) = value; }

}  // namespace

TORCH_LIBRARY(indexops_planning, m) {
  m.def("resize_steps", TORCH_FN(resize_steps));
  m.def("transpose_steps", TORCH_FN(transpose_steps));
  m.def("steer", TORCH_FN(steer));
  m.def("tuning", TORCH_FN(tuning));
  m.def("set_tuning", TORCH_FN(set_tuning));
}

}  // namespace indexops
