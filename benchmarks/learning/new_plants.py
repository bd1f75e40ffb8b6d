"""Plants that played no part in the learner's development, each in its natural units."""

import sympy
from plant import Levels, Plant, g, u

height, climb, rotor = sympy.symbols("height climb rotor")
cells, sugar, base, spool, level = sympy.symbols("cells sugar base spool level")
voltage, current = sympy.symbols("voltage current")

# A drone's thrust per kilogram, which grows near the ground. An autopilot steers it to the height
# u. The learner is also offered the climb rate, which plays no part. Metres, seconds and rpm.
drone = Plant(
    name="drone",
    f={
        height: climb,
        climb: g - 9.81 - 0.3 * climb,
        rotor: (5000 + 900 * (u - height) - 600 * climb - rotor) / 0.1,
    },
    h={"lidar": height, "tachometer": rotor},
    arguments=[rotor, height, climb],
    truth=9.81 * (rotor / 5000) ** 2 * (1 + 0.3 * sympy.exp(-height / 0.5)),
    nominal=9.81,
    Q=[0, 4e-3, 2e4],
    R=[0.01**2, 20.0**2],
    start=[1, 0, 5000],
    start_std=[0.05, 0.05, 50],
    dt=0.025,
    rows=2000,
    drive=Levels(0.1, 1.8, rows=70),
)

# A culture's growth rate, which too much sugar inhibits. The input is the sugar in the feed.
# Grams per litre and hours.
chemostat = Plant(
    name="chemostat",
    f={cells: (g - 0.15) * cells, sugar: 0.15 * (u - sugar) - 2 * g * cells},
    h={"turbidity": cells, "assay": sugar},
    arguments=[sugar],
    truth=0.5 * sugar / (2 + sugar + sugar**2 / 8),
    nominal=0.15,
    Q=[2e-4, 5e-4],
    R=[0.05**2, 0.15**2],
    start=[3, 1.5],
    start_std=[0.2, 0.2],
    dt=0.25,
    rows=1200,
    drive=Levels(2, 16, rows=48),
)

# The unknown is the only sensor: a mixing tank's pH, against its excess of base. The input is the
# feed's excess. Mol/L and seconds.
titration = Plant(
    name="titration",
    f={base: (u - base) / 60},
    h={"pH": g},
    arguments=[base],
    truth=7 + sympy.asinh(base / 2e-4),
    nominal=7,
    Q=[2e-11],
    R=[0.03**2],
    start=[0],
    start_std=[1e-4],
    dt=5.0,
    rows=800,
    drive=Levels(-2e-3, 2e-3, rows=20),
)

# The flow through a valve that is shut until its spool has moved 30%, into a tank that has a
# steady feed and a drain. Percent, centimetres and seconds.
valve = Plant(
    name="valve",
    f={spool: (u - spool) / 4, level: 0.4 + g - 0.02 * level},
    h={"gauge": level},
    arguments=[spool],
    truth=0.03 * sympy.Piecewise((spool - 30, spool > 30), (0, True)),
    nominal=0.5,
    Q=[0.1, 2e-3],
    R=[0.3**2],
    start=[40, 40],
    start_std=[3, 2],
    dt=1.0,
    rows=1500,
    drive=Levels(0, 80, rows=25),
)

# A tunnel diode's current, which falls over a range of voltage and so makes the circuit oscillate.
# It has 100 pF across it, and is fed through 1 µH and 20 ohms. Volts, amperes and seconds.
diode = Plant(
    name="diode",
    f={voltage: (current - g) / 1e-10, current: (u - voltage - 20 * current) / 1e-6},
    h={"probe": voltage},
    arguments=[voltage],
    truth=2e-3 * (voltage / 0.1) * sympy.exp(1 - voltage / 0.1) + 0.02 * voltage**3,
    Q=[2e3, 0.05],
    R=[4e-3**2],
    start=[0.1, 2e-3],
    start_std=[0.01, 1e-4],
    dt=1e-9,
    rows=1600,
    drive=Levels(0.08, 0.5, rows=100),
)

PLANTS = {plant.name: plant for plant in (drone, chemostat, titration, valve, diode)}
