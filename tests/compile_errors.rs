//! Mistakes that must not compile, and what the compiler says to them.
//! After a deliberate change, `TRYBUILD=overwrite cargo test --test compile_errors` renews the texts.

#[test]
fn each_mistake_gets_its_message() {
    trybuild::TestCases::new().compile_fail("tests/compile_fail/*.rs");
}
