// Everything that the definitions generated from Rust types are made of.
#pragma once

#include <nestra/types/enum.cuh>
#include <nestra/types/map.cuh>
#include <nestra/types/option.cuh>

namespace nestra::detail {

template <class T> struct Canon<Box<T>> : Is<Box<Canonical<T>>> {};
template <class T> struct Canon<Rc<T>> : Is<Rc<Canonical<T>>> {};
template <class T> struct Canon<Weak<T>> : Is<Weak<Canonical<T>>> {};
template <class T> struct Canon<Option<T>> : Is<Option<Canonical<T>>> {};
template <class K> struct Canon<Set<K>> : Is<Set<Canonical<K>>> {};
template <class K, class V> struct Canon<Map<K, V>> : Is<Map<Canonical<K>, Canonical<V>>> {};

} // namespace nestra::detail
