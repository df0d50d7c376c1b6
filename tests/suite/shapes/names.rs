//! Types whose names or relations are awkward in C++ or in the derive.

use std::cell::RefCell;
use std::sync::Mutex;

use nestra::{Launch, Nested};

use crate::support::{after, launched};

#[forbid(unused_variables, unused_imports, unused_mut, deprecated)]
mod strict {
    #[derive(nestra::Nested, Debug, PartialEq)]
    pub enum Token {
        Argument(u8),
        Maße { größe: u8 },
    }
}

#[test]
fn unusual_names_and_constants_reach_the_kernel() {
    #[derive(Nested, Debug, PartialEq)]
    struct Wide<const U: u128, const I: i8>(u8);

    let source = r"template <unsigned __int128 U, signed char I> __device__ int code(Wide<U, I>) { return int(U >> 126) - I; }
    __global__ void run(nestra::Tuple<Token, Wide<~(unsigned __int128)0, -4>>* t) {
        t->_0.emplace<Token::Ma\u00dfe>().gr\u00f6\u00dfe = code(t->_1);
    }";
    let (token, _) = after(
        (strict::Token::Argument(0), Wide::<{ u128::MAX }, -4>(0)),
        source,
    );
    assert_eq!(token, strict::Token::Maße { größe: 7 });
}

#[test]
fn a_type_that_is_declared_in_an_impl_keeps_its_name() {
    struct Outer<T>(T);

    impl<T> From<Outer<T>> for i32 {
        fn from(_: Outer<T>) -> Self {
            #[derive(Nested)]
            struct Local<U>(U);

            after(
                Local(1),
                "__global__ void run(Local<int>* local) { local->_0++; }",
            )
            .0
        }
    }

    assert_eq!(i32::from(Outer(())), 2);
}

#[test]
fn a_cell_does_not_change_the_type_around_it() {
    #[derive(Nested)]
    struct Held<T>(T);

    let source = "using Pair = nestra::Tuple<bool, bool>;
    __global__ void run(nestra::Tuple<Held<float>, Held<float>, Pair, Pair>* t) { t->_1 = t->_0, t->_3 = t->_2; }";
    let back = after(
        (
            Held(1f32),
            Held(RefCell::new(0f32)),
            (true, true),
            (Mutex::new(false), false),
        ),
        source,
    );
    assert!(back.1.0.take() == 1.0 && back.3.0.into_inner().unwrap());
}

#[derive(Nested, Debug, PartialEq)]
enum Expression {
    Number(f64),
    Pair(Box<(Expression, Option<Expression>)>),
    Call(String, Vec<Expression>),
    Block(Vec<Statement>, Option<Box<Expression>>),
    Cast(Box<Expression>, Box<Kind>),
}

#[derive(Nested, Debug, PartialEq)]
enum Statement {
    Let(Vec<Pattern>, Option<Kind>, Expression),
    While(Expression, Vec<Statement>),
}

#[derive(Nested, Debug, PartialEq)]
enum Kind {
    Array(Box<Kind>, Box<Expression>),
    Tuple(Vec<Kind>),
}

#[derive(Nested, Debug, PartialEq)]
enum Pattern {
    Literal(Box<Expression>),
    Tuple(Vec<Pattern>),
}

#[test]
fn a_kernel_builds_and_frees_types_that_all_refer_to_each_other() {
    let source = r#"__device__ nestra::Option<Expression> call() {
        Expression::Call made;
        made._0 = "f";
        made._1.resize(2);
        Expression whole = [&]() -> Expression { auto local = nestra::move(made); return local; }();
        return whole;
    }
    __global__ void run(Expression* e) {
        auto& block = e->emplace<Expression::Block>();
        block._0.push_back(Statement::While{nestra::move(*call()), {}});
        e->emplace<Expression::Number>(2.0);
    }"#;
    let uploaded = launched(&Expression::Number(1.0), Launch::new(1, 1), source);
    assert_eq!(uploaded.download().unwrap(), Expression::Number(2.0));
    assert_eq!(crate::support::device().heap_live_bytes().unwrap(), 0);
}
