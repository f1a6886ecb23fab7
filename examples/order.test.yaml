# callboard test examples --with examples/shop.py
test_type: integration-test
wfspec: {name: order}

test_data:
  abroad: {sku: teapot, quantity: 1, country: Atlantis}

test_cases:
  - id: two-kettles-go-to-norway
    input: {}
    expect:
      output:
        - status: shipped
        - cents: 7800

  - id: with-no-courier-the-order-is-undone-in-reverse
    input: '{{ abroad }}'
    expect:
      output:
        - undone: [refunded 2450 cents, released 1 x teapot]
      assert:
        - '{{ abroad["country"] in reason }}'

  - id: any-courier-will-do
    input: '{{ abroad }}'
    mocks:
      - {step_name: book-courier, _: Submarine Mail}
    expect:
      output:
        - courier: Submarine Mail
