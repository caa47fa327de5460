#include "io/layers.h"

#include <algorithm>
#include <array>
#include <bit>
#include <string_view>
#include <utility>

#include "core/error.h"
#include "core/tensor.h"

namespace bsgemm::io {
namespace {

constexpr std::string_view kHeader = "bsgemm_header";
constexpr std::string_view kScale = "weight_scale";
constexpr std::string_view kActivation = "bsgemm_activation";
enum Field : uint8_t { kFormat, kRows, kCols, kBlockRows, kBlockCols, kStorage, kChecksum, kType, kInputType };
/// Format 2 is that of a layer with 8-bit weights.
constexpr int64_t kQuantizedFormat = 2;
constexpr int64_t kMaxBlockSide = 1024;

using Extents = std::vector<uint64_t>;

/// zlib's.
uint32_t crc32(const std::vector<uint8_t>& bytes) {
  static constexpr auto kTable = [] {
    std::array<uint32_t, 256> table{};
    for (uint32_t byte = 0; byte < table.size(); byte++) {
      table[byte] = byte;
      for (int bit = 0; bit < 8; bit++) table[byte] = table[byte] >> 1U ^ (table[byte] & 1U) * 0xEDB8'8320U;
    }
    return table;
  }();
  uint32_t crc = ~0U;
  for (const uint8_t byte : bytes) crc = crc >> 8U ^ kTable[(crc ^ byte) & 0xFFU];
  return ~crc;
}

std::string text_of(const Extents& extents) {
  std::string text;
  for (const uint64_t extent : extents) text += (text.empty() ? "" : ", ") + std::to_string(extent);
  return "[" + text + "]";
}

template <typename... Integer>
Extents extents(Integer... extent) {
  return {static_cast<uint64_t>(extent)...};
}

/// The entries whose keys have one prefix.
class LayerReader {
 public:
  LayerReader(const StoredTensors& tensors, std::string prefix) : tensors_(tensors), prefix_(std::move(prefix)) {}

  [[nodiscard]] StoredLayer read() const {
    StoredLayer layer{.name = prefix_.substr(0, prefix_.size() - 1)};
    read_mask(layer, read_header(layer));
    if (has(kActivation)) read_activation(layer);
    const Geometry& geometry = layer.geometry;
    const auto blocks = std::ranges::count(layer.mask, 1);
    const bool is_packed = layer.storage == Storage::kPacked;
    const bool is_quantized = layer.format == kQuantizedFormat;
    layer.weight = values(
        "weight",
        is_packed ? extents(blocks, geometry.block_rows, geometry.block_cols) : extents(geometry.cols, geometry.rows),
        is_quantized);
    if (is_quantized) {
      layer.scale = values(kScale, extents(geometry.cols));
      if (layer.scale->type != DType::kF32) refuse_type(kScale, "F32");
      if (has("gate")) refuse(BSGEMM_INVALID, "gate", "is there; expected none, as the weights have 8 bits");
    } else {
      layer.dtype = layer.weight.type;
      if (has(kScale)) refuse(BSGEMM_INVALID, kScale, "is for 8-bit weights; expected format version 2 with it");
    }
    if (has("bias")) layer.bias = values("bias", extents(geometry.cols));
    if (layer.bias && layer.bias->type != layer.dtype && layer.bias->type != compute_type(layer.dtype)) {
      refuse_type("bias", is_quantized ? "the header's type" : "the weight's type, " + layer.weight.dtype);
    }
    // A model that has been cast to fp64 still multiplies by its 8-bit weights in fp32.
    if (is_quantized && layer.dtype == DType::kF64) layer.dtype = DType::kF32;
    if (has("gate")) layer.gate = values("gate", is_packed ? extents(blocks) : entry("mask").shape);
    return layer;
  }

 private:
  [[nodiscard]] std::string key(std::string_view role) const { return prefix_ + std::string(role); }
  [[nodiscard]] bool has(std::string_view role) const { return tensors_.contains(key(role)); }

  [[nodiscard]] const StoredTensor& entry(std::string_view role) const {
    if (!has(role)) {
      fail(BSGEMM_INVALID, tensors_.at(key(kHeader)).file->path(), " lacks '", key(role),
           "'; if it is one shard of several, open their folder or their index");
    }
    return tensors_.at(key(role));
  }

  template <typename... Parts>
  [[noreturn]] void refuse(bsgemm_status status, std::string_view role, const Parts&... parts) const {
    fail(status, "'", key(role), "' in ", entry(role).file->path(), " ", parts...);
  }

  [[noreturn]] void refuse_type(std::string_view role, const std::string& expected) const {
    refuse(BSGEMM_INVALID, role, "is ", entry(role).dtype, " ", text_of(entry(role).shape), "; expected ", expected);
  }

  /// Returns the mask's checksum.
  int64_t read_header(StoredLayer& layer) const {
    const StoredTensor& header = entry(kHeader);
    constexpr uint64_t kMostFields = 1024;
    if (header.dtype != "I64" || header.shape.size() != 1 || header.shape[0] < 1 || header.shape[0] > kMostFields) {
      refuse_type(kHeader, "a short vector of I64");
    }
    const auto fields = header.elements<int64_t>();
    if (fields[kFormat] != 1 && fields[kFormat] != kQuantizedFormat) {
      refuse(BSGEMM_UNSUPPORTED, kHeader, "has format version ", fields[kFormat],
             "; this bsgemm reads versions 1 and 2");
    }
    const size_t length = (fields[kFormat] == kQuantizedFormat ? kInputType : kChecksum) + 1;
    if (fields.size() != length) refuse_type(kHeader, "I64 " + text_of({length}));
    const auto field = [&](Field index, const char* meaning, int64_t least, int64_t most) {
      if (fields[index] < least || fields[index] > most) {
        refuse(BSGEMM_INVALID, kHeader, "gives ", meaning, " as ", fields[index], "; expected ", least, " to ", most);
      }
      return static_cast<int32_t>(fields[index]);
    };
    layer.format = static_cast<int32_t>(fields[kFormat]);
    layer.geometry = {field(kRows, "the in features", 0, kMaxExtent), field(kCols, "the out features", 0, kMaxExtent),
                      field(kBlockRows, "a block's rows", 1, kMaxBlockSide),
                      field(kBlockCols, "a block's columns", 1, kMaxBlockSide)};
    layer.storage = static_cast<Storage>(field(kStorage, "the storage", BSGEMM_STORAGE_PACKED, BSGEMM_STORAGE_DENSE));
    if (layer.format == kQuantizedFormat) {
      field(kStorage, "the storage", BSGEMM_STORAGE_PACKED, BSGEMM_STORAGE_PACKED);
      layer.dtype = static_cast<DType>(field(kType, "the type", BSGEMM_F16, BSGEMM_F64));
      if (fields[kInputType] != 0) {
        layer.input_dtype = static_cast<DType>(field(kInputType, "the inputs' type", BSGEMM_I8, BSGEMM_F8_E5M2));
      }
    }
    return fields[kChecksum];
  }

  void read_mask(StoredLayer& layer, int64_t checksum) const {
    const StoredTensor& mask = entry("mask");
    const Extents grid = extents(layer.geometry.grid_rows(), layer.geometry.grid_cols());
    if (mask.dtype != "BOOL" || mask.shape != grid) refuse_type("mask", "BOOL " + text_of(grid));
    layer.mask = mask.elements<uint8_t>();
    for (uint8_t& present : layer.mask) present = present != 0 ? 1 : 0;
    if (std::cmp_not_equal(crc32(layer.mask), checksum)) {
      refuse(BSGEMM_INVALID, "mask", "does not match its checksum");
    }
  }

  void read_activation(StoredLayer& layer) const {
    const StoredTensor& stored = entry(kActivation);
    if (stored.dtype != "I64" || stored.shape != Extents{2}) refuse_type(kActivation, "I64 [2]");
    const auto fields = stored.elements<int64_t>();
    if (fields[0] < BSGEMM_ACTIVATION_NONE || fields[0] > BSGEMM_ACTIVATION_SILU) {
      refuse(BSGEMM_UNSUPPORTED, kActivation, "is activation ", fields[0], ", which this bsgemm lacks");
    }
    layer.activation = static_cast<Activation>(fields[0]);
    if (layer.activation == Activation::kLeakyRelu) layer.slope = std::bit_cast<double>(fields[1]);
  }

  [[nodiscard]] StoredValues values(std::string_view role, const Extents& shape, bool is_quantized = false) const {
    static constexpr std::pair<std::string_view, DType> kNames[] = {
        {"F16", DType::kF16}, {"BF16", DType::kBF16},    {"F32", DType::kF32},     {"F64", DType::kF64},
        {"I8", DType::kI8},   {"F8_E4M3", DType::kE4M3}, {"F8_E5M2", DType::kE5M2}};
    const StoredTensor& stored = entry(role);
    for (const auto& [name, type] : kNames) {
      if (stored.dtype == name && stored.shape == shape && is_8_bit(type) == is_quantized) return {stored, type};
    }
    refuse_type(role, (is_quantized ? "I8, F8_E4M3 or F8_E5M2 " : "floats ") + text_of(shape));
  }

  const StoredTensors& tensors_;
  std::string prefix_;
};

}  // namespace

std::vector<StoredLayer> find_layers(const StoredTensors& tensors) {
  std::vector<StoredLayer> layers;
  for (const auto& [key, tensor] : tensors) {
    if (!key.ends_with(kHeader)) continue;
    const std::string prefix = key.substr(0, key.size() - kHeader.size());
    if (prefix == "." || prefix.find('\0') != std::string::npos) {
      fail(BSGEMM_INVALID, tensor.file->path(), " has a layer whose name is a lone dot or holds a NUL");
    }
    if (prefix.empty() || prefix.ends_with('.')) layers.push_back(LayerReader(tensors, prefix).read());
  }
  std::ranges::sort(layers, {}, &StoredLayer::name);
  return layers;
}

}  // namespace bsgemm::io
