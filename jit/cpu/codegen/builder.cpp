#include "jit/cpu/codegen/builder.hpp"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/IntrinsicsAArch64.h>
#include <llvm/IR/IntrinsicsX86.h>
#include <llvm/IR/Module.h>

#include <array>

namespace kfuse::jit::cpu {
namespace {

template <class T, std::size_t size>
T pick(const std::array<T, size>& table, auto key) {
  return table[static_cast<std::size_t>(key)];
}

}  // namespace

std::int64_t Type::element_bytes() const {
  return pick(std::array{1, 1, 2, 4, 8, 1, 2, 4, 8, 8, 2, 4, 8}, kind);
}

Type Type::bits() const {
  if (!is_float()) return *this;
  return of(kind == Kind::f16 ? Kind::u16 : kind == Kind::f32 ? Kind::i32 : Kind::i64);
}

struct Builder::State {
  llvm::Module& module;
  llvm::IRBuilder<> ir;
  llvm::Function* function = nullptr;

  llvm::Type* type(Type of) {
    const std::array<llvm::Type*, 13> scalars = {
        ir.getInt1Ty(), ir.getInt8Ty(),  ir.getInt16Ty(), ir.getInt32Ty(), ir.getInt64Ty(),
        ir.getInt8Ty(), ir.getInt16Ty(), ir.getInt32Ty(), ir.getInt64Ty(), ir.getPtrTy(),
        ir.getHalfTy(), ir.getFloatTy(), ir.getDoubleTy()};
    llvm::Type* scalar = pick(scalars, of.kind);
    return of.lanes == 0 ? scalar : llvm::FixedVectorType::get(scalar, of.lanes);
  }

  llvm::BasicBlock* new_block() {
    return llvm::BasicBlock::Create(module.getContext(), "", function);
  }

  /// Continues in `block`, which is placed after everything emitted so far.
  void enter(llvm::BasicBlock* block) {
    block->moveAfter(ir.GetInsertBlock());
    ir.SetInsertPoint(block);
  }

  /// Makes phis that get `values` from the block `from`.
  Vals join(const Vals& values, llvm::BasicBlock* from) {
    Vals phis = values;
    for (Val& phi : phis) phi.value = ir.CreatePHI(type(phi.type), 2);
    feed(phis, values, from);
    return phis;
  }

  static void feed(const Vals& phis, const Vals& values, llvm::BasicBlock* from) {
    for (std::size_t i = 0; i < phis.size(); ++i) {
      llvm::cast<llvm::PHINode>(phis[i].value)->addIncoming(values[i].value, from);
    }
  }
};

Builder::Builder(llvm::Module& module, std::string_view name, const Target& for_target)
    : target(for_target), state_(new State{module, llvm::IRBuilder<>(module.getContext())}) {
  llvm::IRBuilder<>& ir = state_->ir;
  auto* signature = llvm::FunctionType::get(ir.getVoidTy(), {ir.getPtrTy()}, false);
  state_->function =
      llvm::Function::Create(signature, llvm::Function::ExternalLinkage, name, module);
  state_->function->addFnAttr(llvm::Attribute::NoUnwind);
  state_->function->addFnAttr("prefer-vector-width",
                              std::to_string(8 * register_bytes(target.isa)));
  ir.SetInsertPoint(state_->new_block());
}

Builder::~Builder() = default;

Val Builder::frame() { return wrap(state_->function->getArg(0), {Kind::pointer}); }
void Builder::finish() { state_->ir.CreateRetVoid(); }

Val Builder::integer(Type type, std::int64_t value) {
  return wrap(llvm::ConstantInt::getSigned(state_->type(type), value), type);
}

Val Builder::real(Type type, double value) {
  return wrap(llvm::ConstantFP::get(state_->type(type), value), type);
}

Val Builder::iota(Type type) { return wrap(state_->ir.CreateStepVector(state_->type(type)), type); }

Val Builder::binary(Binary op, Val a, Val b) {
  using I = llvm::Instruction;
  if (a.type.kind == Kind::pointer) {
    return wrap(state_->ir.CreatePtrAdd(a.value, b.value),
                {Kind::pointer, std::max(a.type.lanes, b.type.lanes)});
  }
  const bool sign = a.type.is_signed();
  const I::BinaryOps opcode =
      a.type.is_float() ? pick(std::array{I::FAdd, I::FSub, I::FMul, I::FDiv, I::FRem}, op)
                        : pick(std::array{I::Add, I::Sub, I::Mul, sign ? I::SDiv : I::UDiv,
                                          sign ? I::SRem : I::URem, I::And, I::Or, I::Xor, I::Shl,
                                          sign ? I::AShr : I::LShr, I::LShr},
                               op);
  return wrap(state_->ir.CreateBinOp(opcode, a.value, b.value), a.type);
}

Val Builder::compare(Compare op, Val a, Val b) {
  using C = llvm::CmpInst;
  constexpr std::array floats = {C::FCMP_OEQ, C::FCMP_UNE, C::FCMP_OLT,
                                 C::FCMP_OLE, C::FCMP_OGT, C::FCMP_OGE};
  constexpr std::array signs = {C::ICMP_EQ,  C::ICMP_NE,  C::ICMP_SLT,
                                C::ICMP_SLE, C::ICMP_SGT, C::ICMP_SGE};
  constexpr std::array others = {C::ICMP_EQ,  C::ICMP_NE,  C::ICMP_ULT,
                                 C::ICMP_ULE, C::ICMP_UGT, C::ICMP_UGE};
  const auto predicate = pick(a.type.is_float() ? floats : a.type.is_signed() ? signs : others, op);
  return wrap(state_->ir.CreateCmp(predicate, a.value, b.value), a.type.of(Kind::bit));
}

Val Builder::intrinsic(Intrinsic op, std::initializer_list<Val> args) {
  namespace in = llvm::Intrinsic;
  constexpr std::array ids = {in::fabs,  in::sqrt,      in::floor,    in::ceil,
                              in::trunc, in::roundeven, in::copysign, in::fma};
  llvm::SmallVector<llvm::Value*> values;
  for (const Val& arg : args) values.push_back(arg.value);
  const Type type = args.begin()->type;
  return wrap(state_->ir.CreateIntrinsic(pick(ids, op), {state_->type(type)}, values), type);
}

Val Builder::dot(Dot kind, Val sums, Val a, Val b, bool are_unsigned) {
  namespace in = llvm::Intrinsic;
  constexpr std::array bytes = {in::x86_avx512_vpdpbusd_128, in::x86_avx512_vpdpbusd_256,
                                in::x86_avx512_vpdpbusd_512};
  constexpr std::array pairs = {in::x86_sse2_pmadd_wd, in::x86_avx2_pmadd_wd,
                                in::x86_avx512_pmaddw_d_512};
  llvm::IRBuilder<>& ir = state_->ir;
  if (target.isa == Isa::neon) {
    llvm::Type* sixteen = llvm::FixedVectorType::get(ir.getInt8Ty(), 16);
    return wrap(ir.CreateIntrinsic(are_unsigned ? in::aarch64_neon_udot : in::aarch64_neon_sdot,
                                   {sums.value->getType(), sixteen},
                                   {sums.value, ir.CreateBitCast(a.value, sixteen),
                                    ir.CreateBitCast(b.value, sixteen)}),
                sums.type);
  }
  const unsigned size = sums.type.lanes / 8;
  if (kind == Dot::bytes)
    return wrap(ir.CreateIntrinsic(pick(bytes, size), {}, {sums.value, a.value, b.value}),
                sums.type);
  llvm::Type* halves = llvm::FixedVectorType::get(
      kind == Dot::pairs ? ir.getInt16Ty() : ir.getBFloatTy(), 2 * sums.type.lanes);
  llvm::Value* left = ir.CreateBitCast(a.value, halves);
  llvm::Value* right = ir.CreateBitCast(b.value, halves);
  if (kind == Dot::pairs)
    return sums + wrap(ir.CreateIntrinsic(pick(pairs, size), {}, {left, right}), sums.type);
  return wrap(ir.CreateIntrinsic(in::x86_avx512bf16_dpbf16ps_512, {}, {sums.value, left, right}),
              sums.type);
}

Val Builder::look_up(Val table, Val indices) {
  return wrap(state_->ir.CreateIntrinsic(llvm::Intrinsic::x86_avx512_permvar_sf_512, {},
                                         {table.value, indices.value}),
              table.type);
}

Val Builder::negate(Val x) {
  return wrap(x.type.is_float() ? state_->ir.CreateFNeg(x.value) : state_->ir.CreateNeg(x.value),
              x.type);
}

Val Builder::select(Val condition, Val a, Val b) {
  return wrap(state_->ir.CreateSelect(condition.value, a.value, b.value), a.type);
}

Val Builder::convert(Val x, Kind kind) {
  const Type to = x.type.of(kind);
  const auto opcode =
      llvm::CastInst::getCastOpcode(x.value, x.type.is_signed(), state_->type(to), to.is_signed());
  return wrap(state_->ir.CreateCast(opcode, x.value, state_->type(to)), to);
}

Val Builder::bitcast(Val x, Type type) {
  return wrap(state_->ir.CreateBitCast(x.value, state_->type(type)), type);
}

Val Builder::call(std::string_view symbol, std::span<const Val> args) {
  llvm::Type* type = state_->type(args[0].type);
  llvm::SmallVector<llvm::Value*> values;
  llvm::SmallVector<llvm::Type*> types;
  for (const Val& arg : args) {
    values.push_back(arg.value);
    types.push_back(arg.value->getType());
  }
  const auto callee =
      state_->module.getOrInsertFunction(symbol, llvm::FunctionType::get(type, types, false));
  return wrap(state_->ir.CreateCall(callee, values), args[0].type);
}

Val Builder::splat(Val scalar, unsigned lanes) {
  return wrap(state_->ir.CreateVectorSplat(lanes, scalar.value), {scalar.type.kind, lanes});
}

Val Builder::extract(Val vector, unsigned lane) {
  return wrap(state_->ir.CreateExtractElement(vector.value, lane), {vector.type.kind});
}

Val Builder::insert(Val vector, Val scalar, unsigned lane) {
  return wrap(state_->ir.CreateInsertElement(vector.value, scalar.value, lane), vector.type);
}

Val Builder::shuffle(Val a, Val b, unsigned lanes, const std::function<unsigned(unsigned)>& from) {
  llvm::SmallVector<int, 64> mask;
  for (unsigned i = 0; i < lanes; ++i) mask.push_back(static_cast<int>(from(i)));
  return wrap(state_->ir.CreateShuffleVector(a.value, b.value, mask), {a.type.kind, lanes});
}

Val Builder::bits_of(Val mask) {
  llvm::IRBuilder<>& ir = state_->ir;
  return wrap(
      ir.CreateZExt(ir.CreateBitCast(mask.value, ir.getIntNTy(mask.type.lanes)), ir.getInt64Ty()),
      {});
}

Val Builder::load(Type type, Val address, Val mask) {
  llvm::IRBuilder<>& ir = state_->ir;
  llvm::Type* loaded = state_->type(type);
  llvm::Constant* zero = llvm::Constant::getNullValue(loaded);
  const llvm::Align any(1);
  if (address.type.lanes > 0)
    return wrap(ir.CreateMaskedGather(loaded, address.value, any, mask.value, zero), type);
  if (mask) return wrap(ir.CreateMaskedLoad(loaded, address.value, any, mask.value, zero), type);
  return wrap(ir.CreateAlignedLoad(loaded, address.value, any), type);
}

void Builder::store(Val value, Val address, Val mask, StoreMode mode) {
  llvm::IRBuilder<>& ir = state_->ir;
  const llvm::Align any(1);
  if (address.type.lanes > 0) {
    ir.CreateMaskedScatter(value.value, address.value, any, mask.value);
    return;
  }
  if (mask) {
    ir.CreateMaskedStore(value.value, address.value, any, mask.value);
    return;
  }
  llvm::StoreInst* store = ir.CreateAlignedStore(value.value, address.value, any);
  const auto bytes =
      static_cast<std::uint64_t>(value.type.element_bytes()) * std::max(value.type.lanes, 1U);
  if (mode != StoreMode::plain)
    store->setAlignment(llvm::Align(std::min<std::uint64_t>(bytes, 64)));
  if (mode == StoreMode::atomic) store->setAtomic(llvm::AtomicOrdering::Monotonic);
  if (mode == StoreMode::bypass_cache) {
    store->setMetadata(
        llvm::LLVMContext::MD_nontemporal,
        llvm::MDNode::get(ir.getContext(), llvm::ConstantAsMetadata::get(ir.getInt32(1))));
  }
}

Val Builder::local(Type type) {
  llvm::BasicBlock& entry = state_->function->getEntryBlock();
  return wrap(llvm::IRBuilder<>(&entry, entry.begin()).CreateAlloca(state_->type(type)),
              {Kind::pointer});
}

void Builder::prefetch(Val address, unsigned level) {
  llvm::IRBuilder<>& ir = state_->ir;
  // For reading, of data.
  ir.CreateIntrinsic(llvm::Intrinsic::prefetch, {ir.getPtrTy()},
                     {address.value, ir.getInt32(0), ir.getInt32(4 - level), ir.getInt32(1)});
}

void Builder::compiler_fence() {
  state_->ir.CreateFence(llvm::AtomicOrdering::AcquireRelease, llvm::SyncScope::SingleThread);
}

void Builder::store_fence() {
  // On AArch64 such stores are ordered like any others.
  if (target.isa != Isa::neon) state_->ir.CreateIntrinsic(llvm::Intrinsic::x86_sse_sfence, {}, {});
}

Vals Builder::loop(const Vals& initial, const std::function<Val(const Vals&)>& condition,
                   const Step& step) {
  llvm::IRBuilder<>& ir = state_->ir;
  llvm::BasicBlock* before = ir.GetInsertBlock();
  llvm::BasicBlock* test = state_->new_block();
  llvm::BasicBlock* body = state_->new_block();
  llvm::BasicBlock* after = state_->new_block();
  ir.CreateBr(test);
  state_->enter(test);
  Vals carried = state_->join(initial, before);
  ir.CreateCondBr(condition(carried).value, body, after);
  state_->enter(body);
  const Vals next = step(carried);
  State::feed(carried, next, ir.GetInsertBlock());
  ir.CreateBr(test);
  state_->enter(after);
  return carried;
}

Vals Builder::count(Val begin, Val end, Val stride, const Vals& initial,
                    const std::function<Vals(Val, const Vals&)>& body) {
  Vals with_counter = initial;
  with_counter.push_back(begin);
  Vals result = loop(
      with_counter, [&](const Vals& all) { return all.back() < end; },
      [&](const Vals& all) {
        Vals next = body(all.back(), Vals(all.begin(), all.end() - 1));
        next.push_back(all.back() + stride);
        return next;
      });
  result.pop_back();
  return result;
}

void Builder::count(Val begin, Val end, Val stride, const std::function<void(Val)>& body) {
  count(begin, end, stride, {}, [&](Val i, const Vals&) {
    body(i);
    return Vals{};
  });
}

Vals Builder::branch(Val condition, const Arm& then, const Arm& otherwise) {
  if (const auto* known = llvm::dyn_cast<llvm::ConstantInt>(condition.value))
    return known->isOne() ? then() : otherwise();
  llvm::IRBuilder<>& ir = state_->ir;
  llvm::BasicBlock* yes = state_->new_block();
  llvm::BasicBlock* no = state_->new_block();
  llvm::BasicBlock* after = state_->new_block();
  ir.CreateCondBr(condition.value, yes, no);
  const auto emit = [&](llvm::BasicBlock*& block, const Arm& arm) {
    state_->enter(block);
    Vals values = arm();
    block = ir.GetInsertBlock();
    ir.CreateBr(after);
    return values;
  };
  const Vals if_yes = emit(yes, then);
  const Vals if_no = emit(no, otherwise);
  state_->enter(after);
  Vals joined = state_->join(if_yes, yes);
  State::feed(joined, if_no, no);
  return joined;
}

void Builder::when(Val condition, const std::function<void()>& then) {
  const auto arm = [&] {
    then();
    return Vals{};
  };
  branch(condition, arm, [] { return Vals{}; });
}

}  // namespace kfuse::jit::cpu
