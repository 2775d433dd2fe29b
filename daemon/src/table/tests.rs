use std::time::Duration;

use serde_json::{Value, json};

use super::*;

/// The rows of what `build` makes of some orders, which running the pipeline and running its SQL must agree on.
fn rows(build: impl Fn(&Table) -> Table) -> Result<Vec<Value>, Error> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out");
    let mut env = Environment::builder().sql_serialization_context(RegisteringContext::default()).build();
    let events = json!([{"t": {"k": "a"}, "n": 1, "ts": 0}, {"t": {"k": "it's"}, "n": 2, "ts": 500}, {"t": {"k": "a"}, "n": 4, "ts": 3_000}]);
    let orders = env.create_table("t", TableDescriptor::new("inline").option("events", events));
    env.insert_into("out", TableDescriptor::new("file").option("path", path.to_str()), build(&orders));
    env.run()?;
    let direct = std::fs::read_to_string(&path).unwrap();
    env.run_sql(&env.to_sql()?)?;
    assert_eq!(std::fs::read_to_string(&path).unwrap(), direct.repeat(2));
    Ok(direct.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["n"].take()).collect())
}

#[test]
fn each_operation_runs() {
    let key = || [col("t").get("k")];
    let sum = || [call("sum", [col("n")]).alias("n")];
    let second = Duration::from_secs(1);
    assert_eq!(
        rows(|t| t.filter(!col("t").get("k").eq(lit("it's"))).add_columns([(col("n") - lit(-1)).alias("n")])).unwrap(),
        [2, 5]
    );
    assert_eq!(rows(|t| t.union_all(t).aggregate(key(), sum())).unwrap(), [10, 4]);
    assert_eq!(rows(|t| t.last_by(key(), col("ts"))).unwrap(), [4, 2]);
    assert_eq!(rows(|t| t.first_by([], sql("-n -- the greatest"))).unwrap(), [4]);
    assert_eq!(rows(|t| t.window(Window::hop(col("ts"), second, 2 * second), [], sum())).unwrap(), [3, 3, 4, 4]);
    assert_eq!(rows(|t| t.window(Window::session(col("ts"), 3 * second), key(), sum())).unwrap(), [2, 5]);
}

#[test]
fn joins_ranks_and_frames_run() {
    let (key, second) = (|| [col("t").get("k")], Duration::from_secs(1));
    let [a, b] = ["a", "b"].map(|side| move |field| col(side).get(field));
    let soon = || a("t").eq(b("t")) & b("ts").gt(a("ts")) & b("ts").le(a("ts") + interval(3 * second));
    let n = || [call("coalesce", [b("n"), lit(0)]).alias("n")];
    assert_eq!(rows(|t| t.join(JoinKind::Inner, t, ["a", "b"], soon(), n())).unwrap(), [4]);
    assert_eq!(rows(|t| t.join(JoinKind::Left, t, ["a", "b"], soon(), n())).unwrap(), [4, 0, 0]);
    assert_eq!(rows(|t| t.unnest(call("array", [col("n"), lit(9)]), "n")).unwrap(), [1, 9, 2, 9, 4, 9]);
    assert_eq!(rows(|t| t.union_all(t).distinct()).unwrap(), [1, 2, 4]);
    assert_eq!(rows(|t| t.order_by([col("n").desc()], Some(lit(2)))).unwrap(), [4, 2]);
    let rank = |keys: Vec<Expression>| call("rank", []).over(keys, [col("n").desc()], Frame::Unbounded);
    assert_eq!(rows(|t| t.top(rank(key().into()), lit(1), "place")).unwrap(), [4, 2]);
    let windows = |t: &Table| t.with_windows(Window::tumble(col("ts"), second));
    assert_eq!(
        rows(|t| windows(t).top(rank(vec![col("window_start"), col("window_end")]), lit(1), "place")).unwrap(),
        [2, 4]
    );
    for (frame, sums) in [(Frame::Rows(1), [1, 3, 6]), (Frame::Range(second), [1, 3, 4]), (Frame::Unbounded, [1, 3, 7])]
    {
        assert_eq!(
            rows(|t| t.select([call("sum", [col("n")]).over([], [col("ts")], frame).alias("n")])).unwrap(),
            sums
        );
    }
}

#[test]
fn a_lookup_table_is_joined() {
    let folder = tempfile::tempdir().unwrap();
    let [users, out] = ["users.csv", "out"].map(|name| folder.path().join(name));
    std::fs::write(&users, "id,name\n1,Ann\n").unwrap();
    let mut env = Environment::builder().build();
    env.create_lookup_table("users", [("path", json!(users)), ("key", json!("id"))]);
    let orders = env.create_table("t", TableDescriptor::new("inline").option("events", json!([{"by": 1}, {"by": 2}])));
    let named = orders.join_lookup(
        JoinKind::Left,
        "users",
        ["o", "u"],
        col("o").get("by").eq(col("u").get("id")),
        [col("u").get("name")],
    );
    env.insert_into("out", TableDescriptor::new("file").option("path", out.to_str()), named);
    env.run().unwrap();
    assert_eq!(std::fs::read_to_string(out).unwrap(), "{\"name\":\"Ann\"}\n{\"name\":null}\n");
}

#[test]
fn functions_run_in_operations_expressions_and_models() {
    let times = |factor: i64| InlineFunction::closure(move |[n]| Ok(json!(n.as_i64().unwrap_or(0) * factor)));
    let double = times(2);
    let triple = times(3);
    let next = InlineFunction::script(&["x"], "int!(x) + 1");
    assert_eq!(
        rows(|t| t.select([next.call([double.call([col("n")]) + triple.call([col("n")])]).alias("n")])).unwrap(),
        [6, 11, 21]
    );
    let running = InlineFunction::table_script("state = state + int!(.n); .total = state").option("state", "0");
    let model =
        Model::new(running, Schema::default().column("total", "BIGINT").computed("n", double.call([col("total")])));
    assert_eq!(rows(|t| t.predict(&model)).unwrap(), [2, 6, 14]);
}

#[test]
fn faults_are_errors() {
    let fails = InlineFunction::closure(|[n]| if n == 2 { panic!("on purpose") } else { Ok(n.clone()) });
    assert!(
        rows(|t| t.select([fails.call([col("n")])]))
            .unwrap_err()
            .to_string()
            .starts_with("1 events went to an `err` port")
    );
    assert!(rows(|t| t.select([call("lowr", [col("n")])])).unwrap_err().to_string().contains("did you mean `lower`"));
    assert!(rows(|t| t.filter(var("x; --"))).unwrap_err().to_string().contains("cannot name a variable"));
}
