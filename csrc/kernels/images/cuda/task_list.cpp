#include "kernels/images/cuda/task_list.h"

namespace indexops::images {
namespace {

struct ImageRun {
  Run run;
  const Image* first;

  // Whether `image` became its last, as the frames of a video do.
  bool takes(const Image& image) {
    const auto fields = [](const Image& i) {
      return std::tie(i.rows, i.columns, i.channels, i.is_height_first, i.source_strides, i.target_strides);
    };
    if (fields(image) != fields(*first)) return false;
    const int64_t source_gap = address_of(image.source) - address_of(run.source);
    const int64_t target_gap = address_of(image.target) - address_of(run.target);
    if (run.count == 1) run.source_step = source_gap, run.target_step = target_gap;
    if (source_gap < 0 || source_gap != run.count * run.source_step || target_gap != run.count * run.target_step)
      return false;
    ++run.count;
    return true;
  }
};

std::vector<ImageRun> runs_of(const std::vector<Image>& images) {
  std::vector<ImageRun> runs;
  runs.reserve(images.size());
  for (const Image& image : images) {
    if (runs.empty() || !runs.back().takes(image)) runs.push_back({{image}, &image});
  }
  return runs;
}

// Whether the table of this axis is that of the task before.
bool shares_table(const TaskList& list, size_t index, int axis) {
  if (index == 0 || !(list.table_sources[index][axis].axis == list.table_sources[index - 1][axis].axis)) return false;
  return list.tasks[index].tables[axis].layout == list.tasks[index - 1].tables[axis].layout;
}

// Calls visit(pointer, bytes) for each part of the workspace.
template <class Visitor>
void for_each_part(TaskList& list, Visitor visit) {
  for (size_t index = 0; index < list.tasks.size(); ++index) {
    Task& task = list.tasks[index];
    visit(task.between, round_up(task.plain_elements(false), kPackBytes));
    for (const int axis : {kRows, kColumns}) {
      Table& table = task.tables[axis];
      if (shares_table(list, index, axis)) {
        table.memory = list.tasks[index - 1].tables[axis].memory;
      } else {
        visit(table.memory, table.bytes());
        visit(list.table_sources[index][axis].responses, table.taps() * sizeof(double));
      }
    }
  }
}

void allocate_workspace(TaskList& list, CudaContext& context) {
  int64_t total = 0;
  for_each_part(list, [&](auto*, int64_t bytes) { total += bytes; });
  char* next = static_cast<char*>(context.scratch(total));
  for_each_part(list, [&](auto*& pointer, int64_t bytes) {
    pointer = reinterpret_cast<std::decay_t<decltype(pointer)>>(next);
    next += bytes;
  });
}

}  // namespace

TaskList plan_images(const Problem& problem, CudaContext& context) {
  const std::vector<ImageRun> runs = runs_of(problem.images);
  TaskSettings settings{context.device_info, kPillowWeightBytes, problem.levels.element_bytes};
  for (const auto& [run, image] : runs)
    settings.total_work += work_of(run, image->rows.reach(), image->columns.reach());

  TaskList list;
  list.tasks.reserve(runs.size());
  for (const auto& [run, image] : runs) {
    Task& task = list.tasks.emplace_back(plan_task(run, image->rows.reach(), image->columns.reach(), settings));
    const Axis& second = run.is_height_first ? image->columns : image->rows;
    if (!task.has_bands()) task.lines = second.hull({0, second.size});
    list.table_sources.push_back({{{image->rows}, {image->columns}}});
    list.shared_bytes = std::max(list.shared_bytes, task.tiles.shared_bytes);

    BlockCounts blocks = pass_blocks(task);
    for (const int axis : {kRows, kColumns}) {
      if (!shares_table(list, list.tasks.size() - 1, axis))
        blocks[kRowTables + axis] = ceil_div(task.tables[axis].targets, kTableTargets);
    }
    for (int launch = 0; launch < kLaunches; ++launch) {
      list.first_blocks[launch].push_back(list.blocks[launch]);
      list.blocks[launch] += blocks[launch];
    }
  }
  allocate_workspace(list, context);
  return list;
}

}  // namespace indexops::images
