// As much of cuDNN's graph API as kfuse calls. tests/jit/cuda/dnn_test.cpp puts the same
// descriptors to the real library.

#include "tests/stand_in/elements.hpp"
#include "tests/stand_in/machine.hpp"

#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>
#include <ranges>

using namespace kfuse::stand_in;

namespace {

constexpr int bad_parameter = 2000;
constexpr std::int64_t dnn_workspace_bytes = 1000;
using Numbers = std::vector<std::int64_t>;

/// It keeps copies of those that it is given, as they may be destroyed first.
struct Described {
  int kind = 0;
  bool is_finished = false;
  std::map<int, Numbers> numbers = {};
  std::map<int, std::vector<std::shared_ptr<const Described>>> parts = {};

  [[nodiscard]] const Numbers& operator[](int attribute) const { return numbers.at(attribute); }
  [[nodiscard]] const Described& part(int attribute) const { return *parts.at(attribute)[0]; }
};

struct DnnHandle {
  CUcontext context;
  CUstream stream;
};

int dnn_call(const char* function, const std::function<void(Machine&)>& body) {
  return call(function, body) == CUDA_SUCCESS ? 0 : bad_parameter;
}

void insist(bool holds, const char* complaint) {
  require(holds, CUDA_ERROR_INVALID_VALUE, complaint);
}

int type_of(const Described& tensor) {
  return std::map<std::int64_t, int>{{0, real32}, {1, real64}, {2, half}, {9, brain}}.at(
      tensor[901][0]);
}

/// A tensor's elements in a run.
struct Elements {
  [[nodiscard]] std::int64_t count() const {
    return std::reduce(tensor[902].begin(), tensor[902].end(), std::int64_t{1}, std::multiplies());
  }
  [[nodiscard]] std::int64_t unit() const { return type == real64 ? 8 : type == real32 ? 4 : 2; }
  /// An axis of extent 1 is broadcast.
  [[nodiscard]] std::byte* at(const Numbers& position) const {
    std::int64_t offset = 0;
    for (std::size_t i = 0; i < position.size(); ++i)
      offset += tensor[902][i] == 1 ? 0 : position[i] * tensor[903][i];
    return data + offset * unit();
  }
  double operator[](const Numbers& position) const { return read_as(type, at(position)); }

  Described tensor;
  std::byte* data;
  int type = type_of(tensor);
};

/// By id.
using Bound = std::map<std::int64_t, Elements>;

Numbers position(std::int64_t flat, Numbers shape) {
  for (std::int64_t& each : shape | std::views::reverse)
    each = std::exchange(flat, flat / each) % each;
  return shape;
}

void run_addition(const Described& operation, const Bound& memory) {
  const auto of = [&](int attribute) { return memory.at(operation.part(attribute)[906][0]); };
  const Elements x = of(751);
  const Elements y = of(753);
  const Elements b = of(752);
  for (std::int64_t i = 0; i < y.count(); ++i) {
    const Numbers at = position(i, y.tensor[902]);
    write_as(y.type, y.at(at), x[at] + b[at]);
  }
}

/// Like the library's, it multiplies the values that a mask hides by zero.
void run_attention(const Described& operation, const Bound& memory, std::span<const float> given) {
  const auto of = [&](int attribute) { return memory.at(operation.part(attribute)[906][0]); };
  const std::array<Elements, 4> tensors = {of(2800), of(2801), of(2802), of(2803)};
  const auto& [q, k, v, y] = tensors;
  Numbers rows = q.tensor[902];
  const std::int64_t width = std::exchange(rows[3], 1);
  for (std::int64_t row = 0; row < q.count() / width; ++row) {
    const Numbers at = position(row, rows);
    const std::int64_t head = at[1] / (rows[1] / k.tensor[902][1]);
    std::vector<double> scores(static_cast<std::size_t>(k.tensor[902][2]));
    for (std::int64_t key = 0; double& score : scores) {
      for (std::int64_t i = 0; i < width; ++i)
        score += q[{at[0], at[1], at[2], i}] * k[{at[0], head, key, i}] * given[0];
      if (operation.parts.contains(2811) && key > at[2]) score = given[1];
      ++key;
    }
    const double top = std::ranges::max(scores);
    double total = 0;
    for (double& score : scores) total += score = std::exp(score - top);
    for (std::int64_t i = 0; i < v.tensor[902][3]; ++i) {
      double sum = 0;
      for (std::int64_t key = 0; const double weight : scores)
        sum += weight * v[{at[0], head, key++, i}];
      write_as(y.type, y.at({at[0], at[1], at[2], i}), sum / total);
    }
  }
}

/// All that some descriptor rests on.
void for_each_tensor(const Described& described, const auto& visit) {
  if (described.kind == 17) visit(described);
  for (const auto& list : described.parts | std::views::values) {
    for (const auto& part : list) for_each_tensor(*part, visit);
  }
}

struct Convolving {
  explicit Convolving(const Described& operation) {
    // The attributes of the geometry, x, w and y, and which of those three is the result.
    const std::map<int, std::array<int, 5>> by_kind = {{10, {702, 704, 703, 705, 2}},
                                                       {12, {708, 710, 709, 711, 0}},
                                                       {11, {714, 716, 715, 717, 1}}};
    const std::array<int, 5>& names = by_kind.at(operation.kind);
    geometry = operation.part(names[0]);
    for (std::size_t i = 0; i < tensors.size(); ++i) tensors[i] = operation.part(names[i + 1]);
    found = static_cast<std::size_t>(names[4]);
    type = type_of(tensors[0]);
  }

  [[nodiscard]] const Numbers& extents(std::size_t i) const { return tensors[i][902]; }
  [[nodiscard]] std::int64_t count(std::size_t i) const {
    return std::reduce(extents(i).begin(), extents(i).end(), std::int64_t{1}, std::multiplies());
  }
  [[nodiscard]] std::int64_t unit() const { return type == real64 ? 8 : type == real32 ? 4 : 2; }

  void check() const {
    const Numbers& x = extents(0);
    const Numbers& w = extents(1);
    const Numbers& y = extents(2);
    insist(x.size() >= 4 && x[0] == y[0] && w[0] == y[1] && x[1] % w[1] == 0 &&
               w[0] % (x[1] / w[1]) == 0,
           "the batches or the channels do not fit");
    for (std::size_t i = 0; i + 2 < x.size(); ++i) {
      const std::int64_t room =
          x[i + 2] + geometry[105][i] + geometry[104][i] - (w[i + 2] - 1) * geometry[102][i] - 1;
      insist(std::min(geometry[105][i], geometry[104][i]) >= 0 && room >= 0 &&
                 y[i + 2] == room / geometry[103][i] + 1,
             "the result's extents do not fit");
    }
  }

  void run(const Bound& memory) const {
    std::array<std::byte*, 3> data{};
    for (std::size_t i = 0; i < data.size(); ++i) data[i] = memory.at(tensors[i][906][0]).data;
    const std::int64_t group_outputs = extents(1)[0] / (extents(0)[1] / extents(1)[1]);
    const std::int64_t depth = count(1) / extents(1)[0];
    std::vector<double> sums(static_cast<std::size_t>(count(found)));
    for (std::int64_t term = 0; term < count(2) * depth; ++term) {
      std::array<Numbers, 3> at = {
          {{}, position(term % depth, extents(1)), position(term / depth, extents(2))}};
      at[1][0] = at[2][1];
      at[0] = {at[2][0], at[2][1] / group_outputs * extents(1)[1] + at[1][1]};
      bool is_inside = true;
      for (std::size_t i = 0; i + 2 < at[2].size(); ++i) {
        at[0].push_back(at[2][i + 2] * geometry[103][i] + at[1][i + 2] * geometry[102][i] -
                        geometry[105][i]);
        is_inside &= at[0].back() >= 0 && at[0].back() < extents(0)[i + 2];
      }
      if (!is_inside && found == 0) continue;
      const auto offset = [&](std::size_t i) {
        return std::inner_product(at[i].begin(), at[i].end(), tensors[i][903].begin(),
                                  std::int64_t{0});
      };
      double product = 1;
      for (std::size_t i = 0; i < at.size(); ++i) {
        if (i != found)
          product *= i > 0 || is_inside ? read_as(type, data[i] + offset(i) * unit()) : 0;
      }
      sums.at(static_cast<std::size_t>(offset(found))) += product;
    }
    for (std::int64_t i = 0; const double sum : sums)
      write_as(type, data[found] + i++ * unit(), sum);
  }

  Described geometry;
  std::array<Described, 3> tensors;
  std::size_t found;
  int type;
};

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

const char* cudnnGetErrorString(int /*status*/) { return Machine::get().last_complaint.c_str(); }
void cudnnGetLastErrorString(char* text, std::size_t /*room*/) { *text = 0; }

std::size_t cudnnGetVersion() { return 92800; }

int cudnnCreate(DnnHandle** handle) {
  return dnn_call(__func__, [&](Machine& machine) {
    ++(*handle = new DnnHandle{machine.current(), nullptr})->context->others;
  });
}

int cudnnDestroy(DnnHandle* handle) {
  return dnn_call(__func__, [&](Machine& machine) {
    insist(machine.captures.empty(), "it waits for the device, during a capture");
    --std::unique_ptr<DnnHandle>(handle)->context->others;
  });
}

int cudnnSetStream(DnnHandle* handle, CUstream stream) { return handle->stream = stream, 0; }
int cudnnBackendCreateDescriptor(int kind, Described** made) {
  return *made = new Described{kind}, 0;
}
int cudnnBackendDestroyDescriptor(Described* descriptor) { return delete descriptor, 0; }

int cudnnBackendSetAttribute(Described* descriptor, int attribute, int type, std::int64_t count,
                             const std::byte* values) {
  return dnn_call(__func__, [&](Machine&) {
    insist(!descriptor->is_finished, "it is finished already");
    const std::size_t size = type == 2                                           ? 1
                             : type == 1 || type == 7 || type == 8 || type == 14 ? 4
                                                                                 : 8;
    Numbers& numbers = descriptor->numbers[attribute] = Numbers(static_cast<std::size_t>(count));
    for (std::size_t i = 0; i < numbers.size(); ++i)
      std::memcpy(&numbers[i], values + i * size, size);
    if (type != 15) return;
    for (const std::int64_t address : numbers) {
      const Described& part = *std::bit_cast<const Described*>(address);
      insist(part.is_finished, "a part is not finished");
      descriptor->parts[attribute].push_back(std::make_shared<Described>(part));
    }
  });
}

int cudnnBackendFinalize(Described* descriptor) {
  return dnn_call(__func__, [&](Machine&) {
    if (descriptor->kind >= 10 && descriptor->kind <= 12) Convolving(*descriptor).check();
    descriptor->is_finished = true;
  });
}

/// It has no engine for float64, nor one that goes on after a convolution of three channels. For
/// the rest it has three, of which the first sums in any order and the second uses tensor cores.
int cudnnBackendGetAttribute(const Described* descriptor, int attribute, int /*type*/,
                             std::int64_t /*room*/, std::int64_t* count, void* values) {
  auto* const* described = static_cast<Described**>(values);
  *count = 1;
  if (attribute == 202) {
    const auto& operations = descriptor->part(201).parts.at(801);
    *count = 3;
    if (operations[0]->kind != 41) {
      const Convolving first(*operations[0]);
      if (first.type == real64 || (operations.size() > 1 && first.extents(0)[1] == 3)) *count = 0;
    }
    for (std::int64_t i = 0; i < *count; ++i)
      *described[i] = {3,
                       true,
                       {{1303, {std::array{4, 0, 9}.at(static_cast<std::size_t>(i))}}},
                       descriptor->parts};
  } else if (attribute == 300) {
    *described[0] = *descriptor;
  } else if (attribute == 1303) {
    *static_cast<int*>(values) = static_cast<int>((*descriptor)[1303][0]);
  } else {
    *static_cast<std::int64_t*>(values) = dnn_workspace_bytes;
  }
  return 0;
}

int cudnnBackendExecute(const DnnHandle* handle, const Described* plan, const Described* pack) {
  return dnn_call(__func__, [&](Machine& machine) {
    const Described graph = plan->part(401).part(201);
    const std::int64_t note = plan->part(401)[1303][0];
    insist(handle->context == machine.current(), "the handle is of another context");
    Bound memory;
    std::map<std::int64_t, float> by_id;
    for_each_tensor(graph, [&](const Described& tensor) {
      const std::int64_t id = tensor[906][0];
      Elements& elements = memory.try_emplace(id, Elements{tensor, nullptr}).first->second;
      if (tensor[907][0] != 0) return;
      const auto place = std::ranges::find((*pack)[1000], id) - (*pack)[1000].begin();
      const std::int64_t address = (*pack)[1001].at(static_cast<std::size_t>(place));
      if (tensor[908][0] != 0) {
        by_id[id] = *std::bit_cast<const float*>(address);
        return;
      }
      insist(address % tensor[900][0] == 0, "it is less aligned than was said");
      insist(note == 9 || (note == 0 && elements.type != real32), "it changes the arithmetic");
      elements.data = std::bit_cast<std::byte*>(address);
    });
    std::vector<float> by_value;
    for (const float each : by_id | std::views::values) by_value.push_back(each);
    auto* workspace = std::bit_cast<std::byte*>((*pack)[1003][0]);
    ++machine.counts.dnn_calls;
    const auto run = [=, &machine, device = handle->context->device]() {
      machine.memory.check(workspace, dnn_workspace_bytes, device);
      for (const Elements& each : memory | std::views::values) {
        if (each.data != nullptr)
          machine.memory.check(each.data, static_cast<std::size_t>(each.count() * each.unit()),
                               device);
      }
      if (machine.only_counts(device)) return;
      std::memset(workspace, 0xcd, dnn_workspace_bytes);
      Bound all = memory;
      std::vector<std::vector<std::byte>> virtuals;
      for (Elements& each : all | std::views::values) {
        if (each.data == nullptr)
          each.data = virtuals.emplace_back(each.count() * each.unit()).data();
      }
      for (const auto& operation : graph.parts.at(801)) {
        operation->kind == 41   ? run_attention(*operation, all, by_value)
        : operation->kind == 13 ? run_addition(*operation, all)
                                : Convolving(*operation).run(all);
      }
    };
    machine.enqueue(machine.stream(handle->stream), {run});
  });
}
}
// NOLINTEND(readability-identifier-naming)
